"""Running a job on many recordings: in local processes, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any
from urllib.parse import urlsplit

from degman_core.errors import DegmanError
from degman_core.scan.job import Job
from degman_core.scan.recordings import Recording
from degman_core.scan.rows import Outcome

Outcomes = Generator[tuple[Recording, Outcome], None, None]

_CRASHED = "its worker crashed, on damaged data or for lack of memory"
# Each wait takes time for every task that is under way.
_MOST_RAY_TASKS = 2000
_CONNECT_SECONDS = 15


def locally(job: Job, recordings: Sequence[Recording], workers: int) -> Outcomes:
    """Each worker is a pool of its own, so that a crash fails one recording and not all."""
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)

    def new_pool() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, context, _start_worker, (lifeline,))

    waiting, idle = [*reversed(recordings)], [new_pool() for _ in range(workers)]
    running: dict[Future[Outcome], tuple[Recording, ProcessPoolExecutor]] = {}
    with lifeline, held_end:
        while waiting or running:
            while waiting and idle:
                recording, pool = waiting.pop(), idle.pop()
                running[pool.submit(job.run, recording)] = (recording, pool)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                recording, pool = running.pop(future)
                crashed = isinstance(future.exception(), BrokenProcessPool)
                idle.append(new_pool() if crashed else pool)
                yield (
                    recording,
                    Outcome.failure(recording.name, _CRASHED) if crashed else future.result(),
                )
        for pool in idle:
            pool.shutdown()


def _start_worker(lifeline: Connection) -> None:
    """A worker ends as soon as the scan lets go of the pipe, even by being killed."""

    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The scan's own process has given every warning about the model already.
    logging.disable(logging.WARNING)
    threading.Thread(target=watch, daemon=True).start()


def on_ray(job: Job, recordings: Sequence[Recording], address: str) -> Outcomes:
    if address == "local":
        raise DegmanError("--ray takes the address of a running cluster; leave it out to scan here")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise DegmanError("--ray needs Ray: run pip install '.[ray]' in degman's folder") from error
    try:
        # Ray itself keeps trying a wrong address for minutes.
        if (head := urlsplit(f"//{address.removeprefix('ray://')}")).port:
            socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise DegmanError(f"cannot reach a Ray cluster at {address}: {error}") from error
    try:
        gpus = 0.25 if job.setups.usual.pipeline.device.startswith("cuda") else 0
        task = ray.remote(num_cpus=job.threads, num_gpus=gpus, max_retries=1)(_run)
        waiting, running = [*reversed(recordings)], dict[Any, Recording]()
        while waiting or running:
            while waiting and len(running) < _MOST_RAY_TASKS:
                recording = waiting.pop()
                running[task.remote(job, recording)] = recording
            (done,), _ = ray.wait([*running])
            recording = running.pop(done)
            try:
                yield recording, ray.get(done)
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
                yield recording, Outcome.failure(recording.name, _CRASHED)
            except ray.exceptions.RayError as error:
                raise DegmanError(
                    f"on the Ray cluster: {getattr(error, 'cause', error)}"
                ) from error
    finally:
        ray.shutdown()


def _run(job: Job, recording: Recording) -> Outcome:
    return job.run(recording)
