"""Scanning one recording into a folder of its own, in whichever process is given it."""

import shutil
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ValidationError

from degman_core.camera.episodes import Episode, EpisodeFinder
from degman_core.config import GateSettings, PipelineSettings, SourceSettings
from degman_core.errors import DegmanError, InferenceError
from degman_core.frames import open_source
from degman_core.frames.opening import list_cameras
from degman_core.perception.pipeline import Pipeline
from degman_core.report.records import frame_record
from degman_core.results import State
from degman_core.scan.recordings import MARKER, Recording
from degman_core.storage import atomic_write
from degman_core.watch import watch

_ROWS_A_FILE = 5000
_BOX = {
    "xyxy": pl.List(pl.Float32),
    "confidence": pl.Float32,
    "class_id": pl.Int32,
    "name": pl.String,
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
}


class CameraRow(BaseModel):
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


class Outcome(BaseModel):
    cameras: list[CameraRow] = []
    episodes: list[EpisodeRow] = []
    # The fault may have been the machine's or the network's, and not the recording's.
    worth_retrying: bool = False

    @classmethod
    def failure(cls, recording: Recording, error: str) -> "Outcome":
        camera = CameraRow(input=recording.name, error=_text(error))
        return cls(cameras=[camera], worth_retrying=True)

    @property
    def has_scores(self) -> bool:
        return any(camera.frames > camera.unusable_frames for camera in self.cameras)


class Job(BaseModel, frozen=True):
    """All that a worker needs. Its paths are absolute."""

    out: Path
    detect: bool
    pipeline: PipelineSettings
    gate: GateSettings
    reading: SourceSettings

    def folder(self, recording: Recording) -> Path:
        return self.out / "parts" / recording.key

    def stored(self, recording: Recording) -> Outcome | None:
        try:
            return Outcome.model_validate_json(
                (self.folder(recording) / "outcome.json").read_bytes()
            )
        except (OSError, ValidationError):
            return None

    def run(self, recording: Recording) -> Outcome:
        if not (self.out / MARKER).exists():
            raise DegmanError(f"a worker cannot see {self.out}; it must be on shared storage")
        folder, outcome = self.folder(recording), Outcome()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        rows, part = self._rows(recording, _load(self.pipeline, self.detect), outcome), 0
        while chunk := [*islice(rows, _ROWS_A_FILE)]:
            pl.DataFrame(chunk, FRAME_COLUMNS).write_parquet(
                folder / f"{(part := part + 1):06}.parquet"
            )
        outcome.worth_retrying |= not outcome.has_scores
        # This comes last: it says that the recording is done.
        with atomic_write(folder / "outcome.json") as scratch:
            scratch.write_text(outcome.model_dump_json(), "utf-8")
        return outcome

    def _rows(self, recording: Recording, pipeline: Pipeline, outcome: Outcome) -> Iterator[Any]:
        """Whatever one camera raises, the other cameras and recordings go on."""
        try:
            topics = list_cameras(recording.path, self.reading, silent=True)
        except Exception as error:
            outcome.cameras, topics = Outcome.failure(recording, _explain(error)).cameras, []
        for topic in topics:
            outcome.cameras.append(camera := CameraRow(input=recording.name, camera=topic or ""))
            try:
                yield from self._camera_rows(recording.path, camera, pipeline, outcome.episodes)
            except Exception as error:
                camera.error, passing = (
                    _text(_explain(error)),
                    (OSError, MemoryError, InferenceError),
                )
                outcome.worth_retrying |= isinstance(error.__cause__ or error, passing)

    def _camera_rows(
        self, path: Path, camera: CameraRow, pipeline: Pipeline, episodes: list[EpisodeRow]
    ) -> Iterator[Any]:
        source = open_source(path, self.reading.model_copy(update={"topic": camera.camera or None}))
        finder, causes, whole = EpisodeFinder(self.gate, source), Counter[str](), False

        def keep(ended: list[Episode]) -> None:
            for episode in ended:
                episodes.append(_episode_row(camera, episode, finder.first_stamp))
                causes.update(episode.causes)
                camera.episodes, camera.cause = camera.episodes + 1, causes.most_common(1)[0][0]
                camera.lost_seconds += episode.lost_seconds

        try:
            for scored, verdict in watch(pipeline, source, self.gate):
                if scored.result is None and scored.frame.image is not None:
                    # The engine's fault, which must not be stored as the camera's.
                    raise InferenceError(scored.error)
                record = frame_record(finder.frames, scored, verdict, pipeline.has_detector)
                row = {k: _text(v) if isinstance(v, str) else v for k, v in record.items()}
                keep(finder.add(scored, verdict))
                camera.flagged_frames += scored.level != State.NOMINAL
                camera.unusable_frames += scored.result is None
                camera.error = camera.error or row["error"] or ""
                yield {"input": camera.input, "camera": camera.camera, **row}
            whole = True
        finally:
            keep(finder.finish(whole))
            camera.frames, camera.seconds = finder.frames, finder.now
        if not finder.frames:
            raise DegmanError("it holds no frames")


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, DegmanError | OSError) else repr(error)


@lru_cache(1)
def _load(settings: PipelineSettings, detect: bool) -> Pipeline:
    return Pipeline.from_settings(settings, detect=detect)


def _episode_row(camera: CameraRow, episode: Episode, first_stamp: float) -> EpisodeRow:
    own = {
        "input": camera.input,
        "camera": camera.camera,
        "start_stamp": first_stamp + episode.start,
    }
    return EpisodeRow(
        **own, **{name: getattr(episode, name) for name in EpisodeRow.model_fields.keys() - own}
    )


def _text(value: str) -> str:
    """A file's name need not be valid UTF-8, and Parquet's text must."""
    return value.encode(errors="backslashreplace").decode()
