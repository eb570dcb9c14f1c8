"""Frames that show nothing. This check is not learnt, so no training or calibration can dull it."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.frame import Image

# The frame is judged on its thumbnail's blocks, in tiles of 4 x 4.
_TILE = 4
# In grey levels.
_LEAST_DETAIL = 0.7
_LEAST_TILES_WITH_DETAIL = 0.08
# Scenes vary at every scale. Static averages out over a few blocks.
_LEAST_COARSE_SHARE = 0.2


def blank_regime(grey: Image, blocks: NDArray[Any], visible: NDArray[np.bool_]) -> str | None:
    """ "noise" for static; "dark", "glare" or "blocked" for a blank; None if there is a scene."""
    mean, spread = (float(value.item()) for value in cv2.meanStdDev(grey))
    if spread > 10 and cv2.blur(blocks, (_TILE, _TILE)).std() < _LEAST_COARSE_SHARE * spread:
        return "noise"
    # A vignette or a light leak is smooth, and so is no detail. Nor is grain, which shrinks by
    # the root of a block's area.
    detail = cv2.blur(np.abs(blocks - cv2.blur(blocks, (3, 3))), (_TILE, _TILE))
    grain = (
        float(np.median(cv2.absdiff(grey[::8, 2::8], grey[::8, :-2:8]))) if grey.shape[1] > 2 else 0
    )
    least = _LEAST_DETAIL + 2 * grain / max(grey.size / blocks.size, 1) ** 0.5
    if (detail[visible] > least).mean() >= _LEAST_TILES_WITH_DETAIL:
        return None
    return "dark" if mean < 30 else "glare" if mean > 225 else "blocked"
