"""The detector's box branch, at only the anchors that pass the threshold.

Over all anchors it is a fifth of YOLO11n's work on a CPU, and a frame needs one in fifty of them.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.runtime.spec import Tensors

_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Level(NamedTuple):
    """The head's maps at one stride."""

    # Rows x columns x classes, and how to make FP32 of a part of it.
    logits: NDArray[Any]
    widen: Callable[[NDArray[Any]], NDArray[Any]]
    # The box branch. Each 3x3 convolution gets, for each of its places, the nine rows that it
    # reads of the layer before; -1 is outside the map.
    branch: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


def sparse_boxes(levels: list[Level], confidence: NDArray[Any], least: float) -> Tensors:
    passing, start = confidence > least, 0
    boxes, class_id = np.zeros((len(passing), 4), np.float32), np.zeros(len(passing), np.int32)
    for logits, widen, branch in levels:
        anchors = slice(start, start := start + logits.shape[0] * logits.shape[1])
        # A maximum can swallow NaN, which must not pass for an empty road.
        if not np.isfinite(widen(logits[::4, ::4, 0])).all():
            boxes[anchors] = np.nan
        elif (wanted := passing[anchors]).any():
            grid = wanted.reshape(logits.shape[:2])
            boxes[anchors][wanted] = _distances(branch(*_sources(grid)))
            class_id[anchors][wanted] = widen(logits[grid]).argmax(1)
    # No later, lower threshold may let through an anchor that has no box.
    return {"boxes": boxes, "confidence": confidence * passing, "class_id": class_id}


@lru_cache(64)
def _neighbourhoods(height: int, width: int) -> NDArray[np.int32]:
    places = np.arange(height * width, dtype=np.int32).reshape(height, width)
    padded = np.pad(places, 1, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)


def _sources(wanted: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    around = _neighbourhoods(*wanted.shape)
    needed = np.flatnonzero(cv2.dilate(wanted.view(np.uint8), _NEIGHBOURS))
    # The last entry is for the places outside.
    rows = np.full(wanted.size + 1, -1, np.int32)
    rows[needed] = np.arange(len(needed))
    return around[needed], rows[around[wanted.ravel()]]


def _distances(bins: NDArray[Any]) -> NDArray[Any]:
    """Left, top, right and bottom of each box, in strides."""
    bins = bins.reshape(len(bins), 4, -1)
    if bins.shape[2] == 1:
        return bins[..., 0]
    odds = np.exp(bins - bins.max(2, keepdims=True))
    return odds @ np.arange(bins.shape[2], dtype=np.float32) / odds.sum(2)
