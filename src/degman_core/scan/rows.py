"""What a scan finds, as the rows of its tables."""

from typing import Any

import polars as pl
from pydantic import BaseModel

from degman_core.storage import as_text

_BOX = {
    "xyxy": pl.List(pl.Float32),
    "confidence": pl.Float32,
    "class_id": pl.Int32,
    "name": pl.String,
    "track_id": pl.Int64,
}
FRAME_COLUMNS: dict[str, Any] = {
    "input": pl.String,
    "camera": pl.String,
    "frame": pl.Int64,
    "stamp": pl.Float64,
    "file": pl.String,
    "s_deg": pl.Float64,
    "threshold": pl.Float64,
    "level": pl.String,
    "state": pl.String,
    "safe": pl.Boolean,
    "cause": pl.String,
    "regime": pl.String,
    "retention": pl.Float64,
    "enhanced": pl.Boolean,
    "error": pl.String,
    "detections": pl.List(pl.Struct(_BOX)),  # type: ignore[arg-type]
    "fault": pl.String,
    "soiled_share": pl.Float64,
    "needs_cleaning": pl.Boolean,
}


class CameraRow(BaseModel):
    """One camera on one drive. docs/fleet.md describes the columns."""

    input: str
    camera: str = ""
    frames: int = 0
    seconds: float = 0.0
    flagged_frames: int = 0
    unusable_frames: int = 0
    episodes: int = 0
    lost_seconds: float = 0.0
    cause: str = ""
    # Why not all of it could be read.
    error: str = ""
    needs_attention: bool = False
    workshop_share: float = 0.0
    workshop_seconds: float = 0.0
    workshop_cause: str = ""
    workshop_fault: str = ""
    weather_seconds: float = 0.0
    soiled_share: float = 0.0
    needs_cleaning: bool = False
    start_stamp: float = 0.0
    config: str = ""
    # Below the scan's folder.
    picture: str = ""

    @property
    def urgency(self) -> tuple[float, ...]:
        shares = (round(share, 2) for share in (self.workshop_share, self.soiled_share))
        return self.needs_attention, *shares, self.workshop_seconds, self.lost_seconds


class EpisodeRow(BaseModel):
    input: str
    camera: str
    cause: str
    state: str
    start: float
    end: float
    start_stamp: float
    lost_seconds: float
    peak_s_deg: float | None
    least_retention: float
    first_frame: int
    last_frame: int
    worst_frame: int
    fault: str
    workshop_seconds: float
    peak_soiled_share: float | None


class Outcome(BaseModel):
    cameras: list[CameraRow] = []
    episodes: list[EpisodeRow] = []
    # The fault may have been the machine's or the network's, and not the recording's.
    worth_retrying: bool = False

    @classmethod
    def failure(cls, recording: str, error: str) -> "Outcome":
        return cls(cameras=[CameraRow(input=recording, error=as_text(error))], worth_retrying=True)

    @property
    def has_scores(self) -> bool:
        return any(camera.frames > camera.unusable_frames for camera in self.cameras)
