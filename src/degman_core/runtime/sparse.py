"""The detector's box branch, at only the anchors that pass the threshold.

Over all anchors it is a fifth of YOLO11n's work on a CPU, and a frame needs one in fifty of them.
"""

import threading
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from degman_core.runtime.spec import Outputs

# Idle BLAS threads spin, and would take cores from the engine's next frame. The limit is the
# whole process's, so one thread at a time sets and restores it.
_BLAS, _BLAS_LOCK = ThreadpoolController().select(user_api="blas"), threading.Lock()
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class SparseBoxes:
    def __init__(self, weights: Outputs, strides: tuple[int, ...]) -> None:
        self._weights, self._strides = weights, strides

    def complete(self, outputs: Outputs, confidence: float) -> Outputs:
        """Replace a sparse graph's maps with `boxes` and `class_id`."""
        outputs, passing = dict(outputs), outputs["confidence"] > confidence
        boxes, class_id = np.zeros((len(passing), 4), np.float32), np.zeros(len(passing), np.int32)
        start = 0
        with _BLAS_LOCK, _BLAS.limit(limits=1):
            for stride in self._strides:
                features, logits = outputs.pop(f"features{stride}"), outputs.pop(f"logits{stride}")
                level = slice(start, start := start + logits.shape[0] * logits.shape[1])
                # A maximum can swallow NaN, which must not pass for an empty road.
                if not np.isfinite(logits[::4, ::4, 0]).all():
                    boxes[level] = np.nan
                elif (wanted := passing[level]).any():
                    grid = wanted.reshape(logits.shape[:2])
                    boxes[level][wanted] = self._distances(stride, features, grid)
                    class_id[level][wanted] = logits[grid].argmax(1)
        # No later, lower threshold may let through an anchor that has no box.
        kept = outputs["confidence"] * passing
        return outputs | {"boxes": boxes, "confidence": kept, "class_id": class_id}

    def _distances(self, stride: int, features: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
        """Left, top, right and bottom of each wanted anchor's box, in strides."""
        height, width = wanted.shape
        # Each step reads rows of `values`; `rows` says which belongs to each place on the grid.
        values = features.reshape(height * width, -1)
        rows = np.full((height + 2, width + 2), -1)
        rows[1:-1, 1:-1] = np.arange(len(values)).reshape(height, width)
        offsets = (np.arange(3)[:, None] * (width + 2) + np.arange(3)).ravel()
        for step, needed in enumerate((cv2.dilate(wanted.view(np.uint8), _NEIGHBOURS), wanted)):
            y, x = needed.nonzero()
            sources = rows.ravel()[(y * (width + 2) + x)[:, None] + offsets]
            patches = values.take(sources, 0)
            patches[sources < 0] = 0
            half = 0.5 * self._layer(stride, step, patches.reshape(len(y), -1))
            # SiLU, in a form that cannot overflow.
            values = half + half * np.tanh(half)
            rows[y + 1, x + 1] = np.arange(len(y))
        bins = self._layer(stride, 2, values).reshape(len(values), 4, -1)
        if bins.shape[2] == 1:
            return bins[..., 0]
        odds = np.exp(bins - bins.max(2, keepdims=True))
        return odds @ np.arange(bins.shape[2], dtype=np.float32) / odds.sum(2)

    def _layer(self, stride: int, step: int, values: NDArray[Any]) -> NDArray[Any]:
        name = f"{stride}/{step}"
        return values @ self._weights[f"{name}/kernel"] + self._weights[f"{name}/bias"]
