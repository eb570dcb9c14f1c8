"""A scan's results: a Parquet table of frames, and rankings for people to read."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from degman_core.scan.job import Job
from degman_core.scan.recordings import PassedOver, Recording
from degman_core.scan.rows import FRAME_COLUMNS, CameraRow, EpisodeRow, Outcome
from degman_core.storage import atomic_write

TABLES = ("frames.parquet", "episodes.csv", "cameras.csv", "passed-over.csv")
FRAMES, _EPISODES, _CAMERAS, PASSED_OVER = TABLES


def write_tables(
    job: Job, outcomes: Mapping[Recording, Outcome], passed_over: Sequence[PassedOver]
) -> Outcome:
    """Returns all cameras and episodes, the worst first."""
    parts = [
        part
        for recording in outcomes
        # A worker that crashed may have left half a file.
        if job.stored(recording)
        for part in sorted(job.folder(recording).glob("*.parquet"))
    ]
    table = pl.scan_parquet(parts, glob=False) if parts else pl.LazyFrame(schema=FRAME_COLUMNS)
    with atomic_write(job.out / FRAMES) as scratch:
        table.sink_parquet(scratch)
    found = Outcome(
        cameras=[row for outcome in outcomes.values() for row in outcome.cameras],
        episodes=[row for outcome in outcomes.values() for row in outcome.episodes],
    )
    found.cameras.sort(key=lambda row: row.urgency, reverse=True)
    found.episodes.sort(key=lambda row: row.lost_seconds, reverse=True)
    _write_csv(CameraRow, found.cameras, job.out / _CAMERAS)
    _write_csv(EpisodeRow, found.episodes, job.out / _EPISODES)
    _write_csv(PassedOver, passed_over, job.out / PASSED_OVER)
    return found


def _write_csv(kind: type[BaseModel], rows: Sequence[BaseModel], path: Path) -> None:
    # The byte-order mark tells spreadsheets that this is UTF-8.
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(kind.model_fields)
        writer.writerows(map(_cell, row.model_dump().values()) for row in rows)


def _cell(value: Any) -> Any:
    # A spreadsheet would take such a name for a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return round(value, 3) if isinstance(value, float) else value
