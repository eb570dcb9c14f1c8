"""The detector's box branch, at only the anchors that pass the threshold.

Over all anchors it is a fifth of YOLO11n's work on a CPU, and a frame needs one in fifty of them.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.runtime.spec import Tensors

# A row that no map has, for which the branch reads zeros.
OUTSIDE = 1 << 24
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Level(NamedTuple):
    """The head at one stride."""

    # Rows x columns x classes. NumPy has no BF16, which comes as uint16.
    logits: NDArray[Any]
    # The box branch. Each of its two 3x3 convolutions gets, for each
    # of its places, the nine rows that it reads of the layer before.
    branch: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


def sparse_boxes(levels: list[Level], least: float, logit_penalty: float = 0.0) -> Tensors:
    """Anchors that do not pass get no confidence, so no later threshold can let them through."""
    count, start = sum(level.logits[..., 0].size for level in levels), 0
    boxes, confidence = np.zeros((count, 4), np.float32), np.zeros(count, np.float32)
    class_id = np.zeros(count, np.int32)
    bar = logit_penalty + (math.log(least / (1 - least)) if least else -math.inf)
    for logits, branch in levels:
        wanted = np.zeros(logits.shape[:2], bool)
        if len(hits := _may_pass(logits.reshape(-1), bar)):
            wanted.reshape(-1)[hits // logits.shape[2]] = True
            scores, anchors = _widened(logits[wanted]), start + np.flatnonzero(wanted)
            best = np.maximum(scores.max(1) - np.float32(logit_penalty), -80)
            confidence[anchors], class_id[anchors] = 1 / (1 + np.exp(-best)), scores.argmax(1)
            boxes[anchors] = _distances(branch(*_sources(wanted)))
        start += wanted.size
    return {"boxes": boxes, "confidence": confidence, "class_id": class_id}


def _may_pass(logits: NDArray[Any], bar: float) -> NDArray[Any]:
    """Where a logit is over the bar or over 0, or is NaN, which must not pass for an empty road.

    It compares bit patterns, which fall as negative numbers rise, and so converts nothing.
    """
    bits = logits.view(f"u{logits.itemsize}")
    limit, minus_infinity = _narrowed(np.array([min(-0.0, bar), -math.inf]), logits.dtype)
    passing = bits <= limit
    if bits.max() > minus_infinity:
        passing |= bits > minus_infinity
    return np.flatnonzero(passing)


def _narrowed(values: NDArray[Any], kind: np.dtype[Any]) -> NDArray[Any]:
    """Their bit patterns in that type. BF16 is the upper half of an FP32."""
    if kind == np.uint16:
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(kind)
    return values.astype(kind).view(f"u{kind.itemsize}")


def _widened(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


@lru_cache(64)
def _neighbourhoods(height: int, width: int) -> NDArray[np.int32]:
    places = np.arange(height * width, dtype=np.int32).reshape(height, width)
    padded = np.pad(places, 1, constant_values=OUTSIDE)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)


def _sources(wanted: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    around = _neighbourhoods(*wanted.shape)
    needed = np.flatnonzero(cv2.dilate(wanted.view(np.uint8), _NEIGHBOURS).view(bool))
    # The last entry is for the places outside.
    rows = np.full(wanted.size + 1, OUTSIDE, np.int32)
    rows[needed] = np.arange(len(needed))
    return around[needed], rows.take(around[wanted.ravel()], mode="clip")


def _distances(bins: NDArray[Any]) -> NDArray[Any]:
    """Left, top, right and bottom of each box, in strides."""
    bins = bins.reshape(len(bins), 4, -1)
    if bins.shape[2] == 1:
        return bins[..., 0]
    odds = np.exp(bins - bins.max(2, keepdims=True))
    return odds @ np.arange(bins.shape[2], dtype=np.float32) / odds.sum(2)
