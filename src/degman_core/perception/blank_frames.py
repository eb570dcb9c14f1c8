"""Frames that show nothing. This check is not learnt, so no training or calibration can dull it."""

import cv2
import numpy as np

from degman_core.frames.frame import Image

# The frame is judged on a grid of this many blocks, in tiles of 4 x 4 blocks.
_GRID = (64, 40)
_TILE = 4
# In grey levels.
_LEAST_DETAIL = 0.7
_LEAST_TILES_WITH_DETAIL = 0.08
# Scenes vary at every scale. Static averages out over a few blocks.
_LEAST_COARSE_SHARE = 0.2


def blank_regime(bgr: Image) -> str | None:
    """ "noise" for static; "dark", "glare" or "blocked" for a blank; None if there is a scene."""
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    mean, spread = (float(value.item()) for value in cv2.meanStdDev(grey))
    block = [max(side // count, 1) for side, count in zip(grey.shape[::-1], _GRID, strict=True)]
    corners = cv2.integral(grey)[:: block[1], :: block[0]]
    blocks = np.diff(np.diff(corners, axis=0), axis=1).astype(np.float32) / (block[0] * block[1])
    if spread > 10 and cv2.blur(blocks, (_TILE, _TILE)).std() < _LEAST_COARSE_SHARE * spread:
        return "noise"
    # A vignette or a light leak is smooth, and so is no detail. Nor is grain, which shrinks by
    # the root of a block's area.
    detail = cv2.blur(np.abs(blocks - cv2.blur(blocks, (3, 3))), (_TILE, _TILE))
    grain = (
        float(np.median(cv2.absdiff(grey[::8, 2::8], grey[::8, :-2:8]))) if grey.shape[1] > 2 else 0
    )
    least = _LEAST_DETAIL + 2 * grain / (block[0] * block[1]) ** 0.5
    if (detail > least).mean() >= _LEAST_TILES_WITH_DETAIL:
        return None
    return "dark" if mean < 30 else "glare" if mean > 225 else "blocked"
