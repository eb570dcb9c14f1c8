"""A frame as a small grid of exact means, which the checks that are not learnt work on."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.frame import Image

# Columns and rows.
SIZE = (64, 40)


@lru_cache(64)
def _edges(side: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    first = np.arange(count) * side // count
    return first, np.maximum(np.append(first[1:], side), first + 1)


def thumbnail(grey: Image) -> NDArray[np.float32]:
    """Unlike a resized picture it is not rounded, and so still shows a sensor's noise."""
    (top, bottom), (left, right) = _edges(len(grey), SIZE[1]), _edges(grey.shape[1], SIZE[0])
    sums = cv2.integral(grey)
    rows = sums[bottom] - sums[top]
    means = (rows[:, right] - rows[:, left]) / np.outer(bottom - top, right - left)
    return np.asarray(means, np.float32)
