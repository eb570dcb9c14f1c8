"""From the monitor's maps to how much of the view is soiled, and what that costs."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.letterbox import STRIDE, Letterbox
from degman_core.runtime.spec import Outputs, Size

SOILED = 0.5
# Network pixels to one of the map's.
_STEP = 16


class Soiling(NamedTuple):
    # Over the upright frame, and 0 where the mask hides it.
    map: NDArray[np.float32]
    share: float
    # The same, with each place weighted by how often objects are there.
    weighted_share: float
    # The share of objects that it is expected to hide.
    lost: float
    # It is mostly opaque.
    blocks: bool
    # The map's largest value.
    peak: float


def map_size(letterbox: Letterbox) -> Size:
    width, height = (max(round(side / _STEP), 1) for side in letterbox.content)
    return width, height


def measure_soiling(outputs: Outputs, letterbox: Letterbox, visible: NDArray[Any]) -> Soiling:
    sure, occlusion = (
        _without_bars(cells, letterbox) * visible
        for cells in (outputs["soiling"], outputs["occlusion"])
    )
    soiled, weights = sure > SOILED, _object_density(map_size(letterbox)) * visible
    weights /= max(weights.sum(), 1e-9)
    hidden = occlusion[soiled]
    return Soiling(
        sure,
        len(hidden) / max(int(visible.sum()), 1),
        float(weights[soiled].sum()),
        # An object is lost well before all of it is covered.
        float(weights[soiled] @ np.minimum(1.3 * hidden, 1)),
        bool(2 * hidden.sum() > len(hidden)),
        float(sure.max()),
    )


def _without_bars(cells: NDArray[Any], letterbox: Letterbox) -> NDArray[np.float32]:
    size = map_size(letterbox)
    gain = np.divide(letterbox.content, size) / STRIDE
    # Both grids are addressed by the centres of their cells.
    shift = np.divide(letterbox.offset, STRIDE) + gain / 2 - 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    matrix = np.column_stack([np.diag(gain), shift])
    return np.asarray(cv2.warpAffine(cells, matrix, size, None, flags, cv2.BORDER_REPLICATE))


@lru_cache(16)
def _object_density(size: Size) -> NDArray[np.float64]:
    """Objects gather about the horizon, and ahead rather than at the sides."""
    x, y = ((np.arange(side) + 0.5) / side - 0.5 for side in size)
    return np.outer(np.exp(-((y / 0.2) ** 2)), 0.5 + np.exp(-((x / 0.3) ** 2))) + 0.12
