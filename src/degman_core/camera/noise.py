"""Parts of the picture that stay exactly the same. A sensor's noise never stops.

A video codec does copy still parts, also if its frames are sent on raw, so there it shows nothing.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.camera.tiles import TILES, share, texture, tile_means

# In grey levels. Black bars and a blown-out sky have less, and no noise either.
_DETAIL = 0.1
# A share of the tiles. A logo or a caption covers less.
_STUCK = 0.3
# In seconds. A codec sends a still scene anew with each key frame.
_SHORTEST_FREEZE, _LONGEST_KEY_INTERVAL = 0.25, 30.0


class NoiseCheck:
    def __init__(self) -> None:
        self._last: NDArray[Any] | None = None
        # When each tile last changed, and whether it was the same in the last frame.
        self._changed, self._same = np.full(TILES, -np.inf), np.zeros(TILES, bool)
        # When parts were last seen to be copied, and the time before.
        self._copied = (-np.inf, -np.inf)

    def copies(self, now: float, predicted: bool) -> bool:
        """Whether the frames have been through a video codec."""
        return predicted or now - self._copied[0] < _LONGEST_KEY_INTERVAL

    def observe(self, now: float, thumbnail: NDArray[Any], predicted: bool) -> bool:
        """Whether much of the picture is stuck. Give it no frame that is identical to the last."""
        last, self._last = self._last, thumbnail
        if last is None or predicted:
            self._changed[:] = now
            return False
        same = tile_means(np.abs(thumbnail - last)) == 0
        self._changed[~same] = now
        if not (same.any() or self._same.any()):
            return False
        detailed = texture(thumbnail) > _DETAIL
        same &= detailed
        flipped, self._same = self._same ^ same, same
        if _is_a_codecs(flipped):
            self._copied = (self._copied[1], now)
        since = self._changed[same & (now - self._changed >= _SHORTEST_FREEZE)]
        together = np.unique(since, return_counts=True)[1].max(initial=0)
        stuck = together >= _STUCK * same.size or together > 0.9 * detailed.sum()
        return stuck and not self.copies(now, predicted)


def _is_a_codecs(flipped: NDArray[np.bool_]) -> bool:
    """A codec copies now these tiles and now those. A freeze is large, and a clock a rectangle."""
    patches = cv2.connectedComponents(flipped.view(np.uint8), connectivity=4)[0] - 1
    ragged = len({row.tobytes() for row in flipped}) >= 4
    return patches >= 3 or (ragged and _STUCK / 5 < share(flipped) < _STUCK)
