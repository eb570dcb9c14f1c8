"""Scanning one recording into a folder of its own, in whichever process is given it."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from degman_core.camera.record import frame_record
from degman_core.errors import DegmanError, InferenceError
from degman_core.frames import Source
from degman_core.frames.opening import Opener, list_cameras
from degman_core.frames.source import read_ahead
from degman_core.results import Fault
from degman_core.scan.findings import Findings
from degman_core.scan.recordings import MARKER, Recording
from degman_core.scan.rows import FRAME_COLUMNS, CameraRow, Outcome
from degman_core.scan.setups import Setup, Setups, load_pipeline
from degman_core.storage import as_text, atomic_write
from degman_core.watch import watch

PARTS = "parts"
_ROWS_A_FILE = 5000
_MAY_PASS = (OSError, MemoryError, InferenceError)


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Its paths are absolute."""

    out: Path
    detect: bool
    setups: Setups
    # Of each worker.
    threads: int = 0

    def folder(self, recording: Recording) -> Path:
        return self.out / PARTS / recording.key

    def stored(self, recording: Recording) -> Outcome | None:
        try:
            return Outcome.model_validate_json(
                (self.folder(recording) / "outcome.json").read_bytes()
            )
        except (OSError, ValidationError):
            return None

    def cameras(self, recording: Recording) -> dict[str, Opener]:
        return list_cameras(recording.path, self.setups.usual.reading, True, recording.parts)

    def run(self, recording: Recording) -> Outcome:
        if not (self.out / MARKER).exists():
            raise DegmanError(f"a worker cannot see {self.out}; it must be on shared storage")
        folder, outcome = self.folder(recording), Outcome()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        rows, part = self._rows(recording, outcome), 0
        while chunk := [*islice(rows, _ROWS_A_FILE)]:
            part += 1
            pl.DataFrame(chunk, FRAME_COLUMNS).write_parquet(folder / f"{part:06}.parquet")
        outcome.worth_retrying |= not outcome.has_scores
        # This comes last: it says that the recording is done.
        with atomic_write(folder / "outcome.json") as scratch:
            scratch.write_text(outcome.model_dump_json(), "utf-8")
        return outcome

    def _rows(self, recording: Recording, outcome: Outcome) -> Iterator[Any]:
        """Whatever one camera raises, the other cameras and recordings go on."""
        try:
            cameras = self.cameras(recording)
        except Exception as error:
            outcome.cameras, cameras = Outcome.failure(recording.name, _explain(error)).cameras, {}
        for topic, open_camera in cameras.items():
            name = self.setups.name_for(recording.name, topic, alone=len(cameras) == 1)
            outcome.cameras.append(
                row := CameraRow(input=recording.name, camera=topic, config=name)
            )
            setup = self.setups.by_name[name]
            try:
                yield from self._camera_rows(recording, open_camera(setup.reading), setup, outcome)
            except Exception as error:
                row.error = _explain(error)
                outcome.worth_retrying |= isinstance(error.__cause__ or error, _MAY_PASS)

    def _camera_rows(
        self, recording: Recording, source: Source, setup: Setup, outcome: Outcome
    ) -> Iterator[Any]:
        row, whole = outcome.cameras[-1], False
        pipeline, findings = (
            load_pipeline(setup.pipeline, self.threads),
            Findings(row, setup.gate, source),
        )
        # With a core each, the workers leave none for reading ahead.
        frames = read_ahead(source) if self.threads > 1 else (frame for frame in source)
        try:
            with closing(frames):
                for scored, verdict in watch(pipeline, frames, setup.gate, self.detect):
                    if scored.problem and scored.result is None and scored.frame.image is not None:
                        # The engine or the mask is at fault, and the camera must not be blamed.
                        ours = scored.problem.fault == Fault.INFERENCE
                        raise (InferenceError if ours else DegmanError)(scored.error)
                    record = frame_record(row.frames, scored, verdict)
                    findings.add(scored, verdict)
                    yield {"input": row.input, "camera": row.camera, **record}
            whole = True
        finally:
            findings.finish(whole)
            outcome.episodes += findings.episodes
            if picture := findings.picture():
                path = self.folder(recording) / f"camera-{len(outcome.cameras)}.jpg"
                path.write_bytes(picture)
                row.picture = str(path.relative_to(self.out))
        row.error = source.damage() or row.error
        if row.frames == row.unusable_frames and not row.error:
            raise DegmanError("it never sent a key frame" if row.frames else "it holds no frames")


def _explain(error: Exception) -> str:
    return as_text(str(error) if isinstance(error, DegmanError | OSError) else repr(error))
