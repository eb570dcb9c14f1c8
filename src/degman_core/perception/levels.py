"""What the monitor reads of a frame, and the level that follows from it."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.config import FrameSettings
from degman_core.perception import thumbnail
from degman_core.perception.blank_frames import blank_regime
from degman_core.perception.lost_slices import has_lost_slices
from degman_core.perception.mount import Mount
from degman_core.perception.soiling import Soiling, map_size, measure_soiling
from degman_core.results import Level
from degman_core.runtime.spec import Outputs, Prepared

_MOST_LOST = 0.5
# Dirt on the sky counts for little, but this much of the view counts wherever it is.
_ANYWHERE = 2.5
_UNSAFE_SHARE = 0.5
_SURELY_ROTATED, _SURELY_CORRUPT = 0.7, 0.8
# Reflections and a codec's smudges reach the map faintly. Without a sure core, a patch must be
# this many times larger.
_SURELY_SOILED, _DOUBTFUL_SHARES = 0.75, 4
# In fog, the halos of lamps pass for a film on up to this share of the lens.
_HALOS = 0.35
# Defocus shows on the map too, but stays under this.
_SURELY_A_FILM = 0.93


class Reading(NamedTuple):
    """It depends on no calibration. Maps are of the upright frame."""

    embedding: NDArray[np.float32]
    # The degradation that the frame is most like, even if it is healthy.
    likeliest: str
    retention: float
    # The regime of a frame that shows no scene.
    blank: str | None
    lost_slices: bool
    rotated: bool
    soiling: Soiling | None
    thumbnail: NDArray[np.float32]
    brightness: float

    @classmethod
    def of(
        cls, outputs: Outputs, prepared: Prepared, regimes: list[str], mount: Mount
    ) -> "Reading":
        grey = cv2.cvtColor(prepared.contents[0], cv2.COLOR_BGR2GRAY)
        blocks, visible = thumbnail.thumbnail(grey), mount.visible(thumbnail.SIZE)
        blank, retention, soiling = blank_regime(grey, blocks, visible), outputs["retention"], None
        if "soiling" in outputs:
            box = prepared.letterboxes[0]
            soiling = measure_soiling(outputs, box, mount.visible(map_size(box)))
        rotated = bool(outputs.get("rotated", 0) > _SURELY_ROTATED)
        # The head learnt from dirt that falls anywhere, and objects on a road stand close together.
        kept = float(retention) * (1 - soiling.lost if soiling else 1)
        return cls(
            outputs["embedding"].copy(),
            _likeliest(outputs["regime_logits"], regimes),
            0.0 if blank or rotated else max(kept, 0.0),
            blank,
            has_lost_slices(*map(mount.restore_map, (blocks, visible))),
            rotated,
            soiling,
            blocks * visible,
            float(blocks[visible].mean()),
        )

    def condensed(self) -> "Reading":
        """With coarser pictures, for keeping thousands."""
        soiling = self.soiling and self.soiling._replace(map=self.soiling.map[:0].copy())
        small = cv2.resize(self.thumbnail, (16, 10), interpolation=cv2.INTER_AREA)
        return self._replace(soiling=soiling, thumbnail=np.asarray(small, np.float32))


def _likeliest(logits: NDArray[np.float32], regimes: list[str]) -> str:
    """A dashboard's bands can look a little like repeated rows. Real ones leave no doubt."""
    second, first = np.argsort(logits)[-2:]
    doubtful = (
        regimes[first] == "corrupt" and np.exp(logits - logits[first]).sum() > 1 / _SURELY_CORRUPT
    )
    return regimes[second if doubtful else first]


def _is_soiled(soiling: Soiling, limit: float) -> bool:
    share = max(soiling.weighted_share, soiling.share / _ANYWHERE)
    return share >= limit * (1 if soiling.peak >= _SURELY_SOILED else _DOUBTFUL_SHARES)


def _passes_for_a_film(reading: Reading) -> bool:
    """Whether what the map shows is fog or defocus, which washing would not help."""
    if (soiling := reading.soiling) and reading.likeliest == "fog":
        return soiling.share < _HALOS
    return bool(soiling and reading.likeliest == "blur" and soiling.peak < _SURELY_A_FILM)


def inexcusable(reading: Reading, unusual: bool, settings: FrameSettings) -> str | None:
    """The regime of a frame that no calibration makes healthy.

    `unusual` says that its S_deg is over the threshold that the monitor came with.
    """
    if reading.blank:
        return reading.blank
    if reading.lost_slices or (unusual and reading.likeliest == "corrupt"):
        return "corrupt"
    if (soiling := reading.soiling) and _is_soiled(soiling, settings.max_soiling):
        return "blocked" if soiling.blocks else "soiled"
    if reading.rotated:
        return "rotated"
    return reading.likeliest if unusual and reading.retention < _MOST_LOST else None


def level_and_regime(
    reading: Reading, unusual: bool, over_threshold: bool, settings: FrameSettings
) -> tuple[Level, str]:
    regime = inexcusable(reading, unusual, settings)
    share = reading.soiling.share if reading.soiling else 0.0
    if regime is None and not over_threshold:
        return Level.NOMINAL, Level.NOMINAL.value
    if regime is None or (regime == "soiled" and over_threshold and _passes_for_a_film(reading)):
        regime = reading.likeliest
    unsafe = (
        reading.blank
        or regime == "corrupt"
        or reading.retention < settings.retention_floor
        or share >= _UNSAFE_SHARE
    )
    return Level.UNSAFE if unsafe else Level.DEGRADED, regime
