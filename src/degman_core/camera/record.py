"""What is kept of each frame: in frames.jsonl, in a scan's table and in the node's status."""

from typing import TypedDict

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored


class Box(TypedDict):
    xyxy: list[float]
    confidence: float
    class_id: int
    name: str
    track_id: int | None


class FrameValues(TypedDict):
    """Of the frame alone. The scores are None where it has no result."""

    s_deg: float | None
    threshold: float | None
    level: str
    regime: str | None
    retention: float | None
    soiled_share: float | None
    enhanced: bool
    error: str | None


class GateValues(TypedDict):
    state: str
    safe: bool
    cause: str
    fault: str


class FrameRecord(FrameValues, GateValues):
    frame: int
    stamp: float
    file: str | None
    needs_cleaning: bool
    # None, not empty, where no detector looked.
    detections: list[Box] | None


def frame_values(scored: Scored) -> FrameValues:
    def score(name: str, digits: int) -> float | None:
        value = getattr(scored.result, name, None)
        return value and round(value, digits)

    return {
        "s_deg": score("s_deg", 5),
        "threshold": score("threshold", 5),
        "level": str(scored.level),
        "regime": scored.result.regime if scored.result else None,
        "retention": score("retention", 3),
        "soiled_share": score("soiled_share", 4),
        "enhanced": bool(scored.result and scored.result.enhanced),
        "error": scored.error,
    }


def gate_values(verdict: Verdict) -> GateValues:
    state, safe, cause, fault = verdict
    return {"state": str(state), "safe": safe, "cause": cause, "fault": str(fault)}


def frame_record(index: int, scored: Scored, verdict: Verdict) -> FrameRecord:
    boxes: list[Box] | None = None
    if scored.result is not None and scored.result.detected:
        found = scored.result.detections
        boxes = [
            {
                "xyxy": [round(value, 2) for value in xyxy],
                "confidence": round(confidence, 4),
                "class_id": class_id,
                "name": name,
                "track_id": track,
            }
            for (xyxy, confidence, class_id, name), track in zip(
                found, found.identities(), strict=True
            )
        ]
    return {
        "frame": index,
        "stamp": scored.frame.stamp,
        "file": scored.frame.name,
        **frame_values(scored),
        **gate_values(verdict),
        "needs_cleaning": scored.needs_cleaning,
        "detections": boxes,
    }
