"""A scan's folder: one scan at a time, which goes on from what an equal one has finished."""

import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from degman_core.errors import DegmanError
from degman_core.machine import cores
from degman_core.perception.pipeline import Pipeline
from degman_core.scan.export import REGIMES_FOLDER
from degman_core.scan.job import Job, Outcome
from degman_core.scan.recordings import MARKER, Recording
from degman_core.scan.tables import TABLES
from degman_core.scan.workers import locally, on_ray
from degman_core.storage import atomic_write, fingerprint, set_aside

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@contextmanager
def claimed(job: Job, pipeline: Pipeline) -> Iterator[None]:
    """Results that came of other settings or weights are moved aside first."""
    job.out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(job.out / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise DegmanError(f"another scan is writing to {job.out}") from error
    with lock:
        marker, wanted = job.out / MARKER, json.dumps(_describe(job, pipeline), indent=1).encode()
        if not marker.exists() or marker.read_bytes() != wanted:
            set_aside(job.out, ("parts", *TABLES, REGIMES_FOLDER, MARKER))
            with atomic_write(marker) as scratch:
                scratch.write_bytes(wanted)
        yield


def scan_the_rest(
    job: Job, recordings: list[Recording], workers: int, ray: str | None
) -> dict[Recording, Outcome]:
    outcomes = {
        recording: stored
        for recording in recordings
        if (stored := job.stored(recording)) and not stored.worth_retrying
    }
    if outcomes:
        logger.info("Keeping the %d recordings that were scanned before", len(outcomes))
    if pending := [recording for recording in recordings if recording not in outcomes]:
        workers = min(workers, len(pending))
        threads = job.pipeline.threads or (1 if ray else max(cores() // workers, 1))
        settings = job.pipeline.model_copy(update={"threads": threads})
        job = job.model_copy(update={"pipeline": settings})
        results = on_ray(job, pending, ray) if ray else locally(job, pending, workers)
        with closing(results):
            outcomes |= dict(iter(tqdm(results, "Scanning", len(pending), disable=None)))
    return {recording: outcomes[recording] for recording in recordings}


def _describe(job: Job, pipeline: Pipeline) -> dict[str, Any]:
    """What decides the results, and not how fast they come."""
    speed = {"threads", "backend", "device"}
    files = (job.pipeline.detector, job.pipeline.enhancer, job.pipeline.int8_data)
    return {
        "format_version": FORMAT_VERSION,
        **job.model_dump(mode="json", exclude={"out": True, "pipeline": speed}),
        "degman": metadata.version("degman_ros"),
        "precision": pipeline.engine.precision,
        "files": [fingerprint(Path(name)) for name in files if Path(name).is_absolute()],
        "calibration": pipeline.calibration.model_dump(),
    }
