"""What the pipeline says of one frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class State(str, Enum):
    """A frame's level, or the gate's verdict. Only the gate can be stale."""

    NOMINAL = "nominal"
    DEGRADED = "degraded"
    UNSAFE = "unsafe"
    STALE = "stale"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Detections:
    """Boxes in the frame's own pixels, the most confident first."""

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    # Every class of the detector, by id.
    names: tuple[str, ...] = ()

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[tuple[list[float], float, int, str]]:
        """Each box's corners, confidence, class id and class name, as plain Python values."""
        ids = self.class_id.tolist()
        names = [self.names[class_id] for class_id in ids]
        return zip(self.xyxy.tolist(), self.confidence.tolist(), ids, names, strict=True)

    def select(self, keep: NDArray[Any]) -> "Detections":
        return Detections(self.xyxy[keep], self.confidence[keep], self.class_id[keep], self.names)

    def found_in(self, other: "Detections", min_iou: float) -> NDArray[np.bool_]:
        """For each box, whether `other` has one of its class that overlaps it this much."""
        ours, theirs = self.xyxy[:, None], other.xyxy[None]
        sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(
            ours[..., :2], theirs[..., :2]
        )
        shared = sides.clip(0).prod(2)
        areas = (ours[..., 2:] - ours[..., :2]).prod(2) + (theirs[..., 2:] - theirs[..., :2]).prod(
            2
        )
        same_class = self.class_id[:, None] == other.class_id
        return np.asarray((same_class & (shared >= min_iou * (areas - shared))).any(1))


@dataclass(frozen=True)
class Result:
    detections: Detections
    s_deg: float
    # Above this S_deg the frame is degraded.
    threshold: float
    level: State
    regime: str
    retention: float
    enhanced: bool
    # The frame shows no scene at all.
    blank: bool
    # The frame's place on the degradation manifold, of unit length.
    embedding: NDArray[np.float32]
