"""A graph's raw outputs to detections in the frame's pixels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.letterbox import Letterbox
from degman_core.results import Detections
from degman_core.runtime.spec import GraphSpec, Outputs, Size

MAX_DETECTIONS = 300
_MAX_CANDIDATES = 5000


@lru_cache(maxsize=64)
def _anchors(size: Size, strides: tuple[int, ...]) -> NDArray[np.float32]:
    """Each anchor's centre x and y, and its stride."""
    levels = []
    for stride in strides:
        x, y = np.meshgrid(*(np.arange(stride / 2, side, stride) for side in size))
        levels.append(np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], 1))
    return np.concatenate(levels, dtype=np.float32)


def candidates(
    outputs: Outputs, spec: GraphSpec, padded: Size, confidence: float, limit: int
) -> Detections:
    """The most confident boxes above the threshold, before NMS and in the input's pixels."""
    if spec.head is None:
        return Detections.empty()
    passing = np.flatnonzero(outputs["confidence"] > confidence)
    passing = passing[np.argsort(-outputs["confidence"][passing], kind="stable")[:limit]]
    scores, boxes = outputs["confidence"][passing], outputs["boxes"][passing]
    class_id = outputs["class_id"][passing]
    reach: NDArray[Any]
    if spec.head == "queries":
        centres, reach = boxes[:, :2] * spec.size, boxes[:, [2, 3, 2, 3]] * spec.size / 2
    else:
        anchors = _anchors(padded, spec.strides)[passing]
        centres, reach = anchors[:, :2], boxes * anchors[:, 2:]
    xyxy = np.hstack([centres - reach[:, :2], centres + reach[:, 2:]], dtype=np.float32)
    return Detections(xyxy, scores, class_id.astype(np.int64), spec.names)


def decode_boxes(
    outputs: Outputs,
    spec: GraphSpec,
    letterbox: Letterbox,
    confidence: float,
    iou: float,
    classes: Sequence[int] = (),
) -> Detections:
    found = candidates(outputs, spec, letterbox.padded, confidence, _MAX_CANDIDATES)
    if classes:
        found = found.select(np.isin(found.class_id, classes))
    keep = np.arange(len(found))
    if spec.head == "anchors" and len(found):
        rectangles = np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]])
        groups = found.class_id * (not spec.agnostic_nms)
        keep = np.asarray(
            cv2.dnn.NMSBoxesBatched(
                rectangles.tolist(), found.confidence.tolist(), groups.tolist(), 0, iou
            )
        )
    found = found.select(keep[:MAX_DETECTIONS])
    return replace(found, xyxy=letterbox.to_frame(found.xyxy))
