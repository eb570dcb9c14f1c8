"""A scan's folder: one scan at a time, which goes on from what an equal one has finished."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tqdm import tqdm

from degman_core.machine import cores
from degman_core.perception.pipeline import Pipeline
from degman_core.scan.export import REGIMES_FOLDER
from degman_core.scan.job import PARTS, Job
from degman_core.scan.overview import OVERVIEW
from degman_core.scan.recordings import MARKER, Recording
from degman_core.scan.rows import Outcome
from degman_core.scan.tables import TABLES
from degman_core.scan.workers import locally, on_ray
from degman_core.storage import atomic_write, claim, digest, fingerprint, set_aside

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
RESULTS = (OVERVIEW, *TABLES, REGIMES_FOLDER)


@contextmanager
def claimed(job: Job, pipelines: Mapping[str, Pipeline]) -> Iterator[None]:
    """Results that came of other settings, weights or formats are moved aside first, whole."""
    with claim(job.out):
        marker, wanted = job.out / MARKER, json.dumps(_describe(job, pipelines), indent=1).encode()
        if not marker.exists() or marker.read_bytes() != wanted:
            set_aside(job.out, (PARTS, *RESULTS, MARKER))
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
        threads = job.setups.usual.pipeline.threads or (1 if ray else max(cores() // workers, 1))
        job = replace(job, threads=threads)
        results = on_ray(job, pending, ray) if ray else locally(job, pending, workers)
        with closing(results):
            outcomes |= dict(iter(tqdm(results, "Scanning", len(pending), disable=None)))
    return {recording: outcomes[recording] for recording in recordings}


def _describe(job: Job, pipelines: Mapping[str, Pipeline]) -> dict[str, Any]:
    """What decides the results, and not how fast they come."""
    vehicle, cameras = job.setups.vehicle, {}
    for name, (settings, gate, reading) in job.setups.by_name.items():
        files = (settings.detector, settings.enhancer, settings.int8_data, settings.mask)
        cameras[name] = {
            "topic": vehicle.topic(name) if vehicle and name else None,
            "pipeline": settings.model_dump(mode="json", exclude={"threads", "backend", "device"}),
            "gate": gate.model_dump(mode="json"),
            "reading": reading.model_dump(mode="json"),
            "precision": pipelines[name].engine.precision,
            "files": [fingerprint(Path(file)) for file in files if Path(file).is_absolute()],
            # It names the monitor too.
            "calibration": digest(pipelines[name].calibration.model_dump_json()),
        }
    return {
        "format_version": FORMAT_VERSION,
        "degman": metadata.version("degman_ros"),
        "detect": job.detect,
        "cameras": cameras,
    }
