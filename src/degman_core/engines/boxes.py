"""A graph's raw outputs to detections in the frame's pixels."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.engines.spec import GraphSpec, Outputs
from degman_core.frames.letterbox import Letterbox
from degman_core.results import Detections

MAX_DETECTIONS = 300
_MAX_CANDIDATES = 5000


@lru_cache(maxsize=64)
def _anchors(size: tuple[int, int], strides: tuple[int, ...]) -> NDArray[np.float32]:
    """Each anchor's centre x and y, and its stride."""
    levels = []
    for stride in strides:
        x, y = np.meshgrid(*(np.arange(stride / 2, side, stride) for side in size))
        levels.append(np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], 1))
    return np.concatenate(levels, dtype=np.float32)


def decode_boxes(
    outputs: Outputs, spec: GraphSpec, letterbox: Letterbox, confidence: float, iou: float
) -> Detections:
    if spec.head is None:
        return Detections.empty()
    passing = np.flatnonzero(outputs["confidence"] > confidence)
    passing = passing[np.argsort(-outputs["confidence"][passing], kind="stable")[:_MAX_CANDIDATES]]
    scores, class_id, boxes = (
        outputs[name][passing] for name in ("confidence", "class_id", "boxes")
    )
    keep: Any = slice(MAX_DETECTIONS)
    if spec.head == "queries":
        xyxy = (
            np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
            * spec.size
        )
    else:
        anchors = _anchors(letterbox.padded, spec.strides)[passing]
        centres, reach = anchors[:, :2], boxes * anchors[:, 2:]
        xyxy = np.hstack([centres - reach[:, :2], centres + reach[:, 2:]])
    if spec.head == "anchors" and len(passing):
        rectangles = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(
            rectangles.tolist(), scores.tolist(), class_id.tolist(), 0, iou
        )
        keep = list(kept[:MAX_DETECTIONS])
    return Detections(
        letterbox.to_frame(xyxy[keep]), scores[keep], class_id[keep].astype(np.int64), spec.names
    )
