"""Bands of one colour across the frame, which a decoder shows where its data were lost.

This check is not learnt. The monitors are trained to ignore grey, as that is what masks paint.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# In grey levels: the spread within a band, and its step to the picture beside it.
_FLAT, _EDGE = 0.8, 6.0
# Night and a blown-out sky are flat too.
_DARKEST, _BRIGHTEST = 24, 224
# So is a strip of an unlit dashboard.
_DASHBOARD = 48
# A band over this share of the rows may have other levels: all but white, and black by day.
_WIDE, _WHITE, _LIT = 0.45, 248, 70
# The grey levels of a decoder's grey and green. An even sky can have any other.
_FILLS, _TOLERANCE = np.array([129, 79]), 3


def has_lost_slices(blocks: NDArray[Any], visible: NDArray[np.bool_]) -> bool:
    """From the thumbnail of the frame as it arrived."""
    rows = len(blocks)
    flat = (blocks.std(1) < _FLAT) & (visible.mean(1) > 0.5)
    if not flat.any():
        return False
    grey = blocks.mean(1)
    bounds = np.flatnonzero(np.diff(flat, prepend=False, append=False)).reshape(-1, 2)
    # Bars above and below a picture are no loss.
    if flat[0] and flat[-1] and abs(grey[0] - grey[-1]) < _FLAT and bounds[0, 1] < rows:
        first, last = np.diff(bounds[[0, -1]]).ravel()
        bounds = bounds[1:-1] if abs(first - last) <= 1 else bounds
    for top, end in bounds.tolist():
        # The next row may hold a part of the band.
        beside = [max(top - 2, 0)] * (top > 0) + [min(end + 1, rows - 1)] * (end < rows)
        sharp = [np.abs(blocks[row] - grey[top]).mean() > _EDGE for row in beside]
        filled = top > 0 or np.abs(_FILLS - grey[top]).min() < _TOLERANCE
        filled = filled and _DASHBOARD < grey[top] < _BRIGHTEST
        # Only a clipped sky, by day or by night, is that even over so much and ends so straight.
        unclipped = _DARKEST < grey[top] < _WHITE or (grey[top] <= _DARKEST and grey.max() > _LIT)
        covered = unclipped and end - top >= _WIDE * rows
        if (
            np.ptp(grey[top:end]) < 2 * _FLAT
            and (filled or covered)
            and sharp
            and (all(sharp) or (end - top > 2 and any(sharp)))
        ):
            return True
    return False
