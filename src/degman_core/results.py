"""What the pipeline says of one frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Word(str, Enum):
    """It compares equal to its word, and prints as it."""

    def __str__(self) -> str:
        return str(self.value)


class Level(Word):
    """What one frame shows."""

    NOMINAL = "nominal"
    DEGRADED = "degraded"
    UNSAFE = "unsafe"


class State(Word):
    """What the gate makes of a camera over time."""

    NOMINAL = "nominal"
    DEGRADED = "degraded"
    UNSAFE = "unsafe"
    STALE = "stale"


class Fault(Word):
    """Why a frame or a camera is not nominal. docs/gate.md describes each."""

    NONE = "none"
    DEGRADED = "degraded"
    UNSETTLED = "unsettled"
    SOILED = "soiled"
    BLANK = "blank"
    ROTATED = "rotated"
    CORRUPT = "corrupt"
    UNUSABLE = "unusable"
    FROZEN = "frozen"
    LATE = "late"
    NO_FRAMES = "no_frames"
    INFERENCE = "inference"
    STARTING = "starting"
    INACTIVE = "inactive"


class Problem(NamedTuple):
    fault: Fault
    # The sentence for people.
    cause: str


_FAULT_OF_REGIME = {
    "nominal": Fault.NONE,
    "blocked": Fault.SOILED,
    "soiled": Fault.SOILED,
    "rotated": Fault.ROTATED,
    "corrupt": Fault.CORRUPT,
}


def overlaps(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[Any]:
    """The IoU of boxes, which are broadcast against each other."""
    low, high = (
        np.maximum(ours[..., :2], theirs[..., :2]),
        np.minimum(ours[..., 2:], theirs[..., 2:]),
    )
    shared, *areas = (
        sides[..., 0] * sides[..., 1]
        for sides in (np.maximum(high - low, 0), *(b[..., 2:] - b[..., :2] for b in (ours, theirs)))
    )
    # Two boxes that were clipped to a line have no area, and count as one.
    return (shared + 1e-9) / (areas[0] + areas[1] - shared + 1e-9)


@dataclass(frozen=True)
class Detections:
    """Boxes in the frame's own pixels, the most confident first."""

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    # Every class of the detector, by id. Without them, a class is named by its number.
    names: tuple[str, ...] = ()
    # Each object's identity over time. One frame alone has none.
    track_id: NDArray[np.int64] | None = None

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[tuple[list[float], float, int, str]]:
        """Each box's corners, confidence, class id and class name, as plain Python values."""
        ids = self.class_id.tolist()
        names = [self.names[class_id] if self.names else str(class_id) for class_id in ids]
        return zip(self.xyxy.tolist(), self.confidence.tolist(), ids, names, strict=True)

    def select(self, keep: NDArray[Any]) -> "Detections":
        tracks = None if self.track_id is None else self.track_id[keep]
        columns = (self.xyxy[keep], self.confidence[keep], self.class_id[keep])
        return Detections(*columns, self.names, tracks)

    def identities(self) -> list[int | None]:
        return [None] * len(self) if self.track_id is None else self.track_id.tolist()

    def found_in(self, other: "Detections", min_iou: float) -> NDArray[np.bool_]:
        """For each box, whether `other` has one of its class that overlaps it this much."""
        near = overlaps(self.xyxy[:, None], other.xyxy) >= min_iou
        return np.asarray(((self.class_id[:, None] == other.class_id) & near).any(1))


@dataclass(frozen=True)
class Result:
    detections: Detections
    s_deg: float
    # Above this S_deg the frame is degraded.
    threshold: float
    level: Level
    regime: str
    retention: float
    enhanced: bool
    # The frame shows no scene at all.
    blank: bool
    # The frame's place on the degradation manifold, of unit length.
    embedding: NDArray[np.float32]
    # Rows x columns over the frame as given: how sure the monitor is that the lens is covered,
    # smeared or wet there. None from a monitor that has no map.
    soiling: NDArray[np.float32] | None = None
    soiled_share: float | None = None
    # 40 x 64 grey levels over the upright frame, for checks that compare frames.
    thumbnail: NDArray[np.float32] | None = None
    # Whether a detector looked. If not, `detections` is empty and says nothing.
    detected: bool = True

    @property
    def fault(self) -> Fault:
        return Fault.BLANK if self.blank else _FAULT_OF_REGIME.get(self.regime, Fault.DEGRADED)
