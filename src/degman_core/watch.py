"""A recording through its camera's pipeline and gate."""

import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from degman_core.camera.camera import Arrival, Camera
from degman_core.camera.gate import Verdict
from degman_core.camera.lag import Stamps
from degman_core.camera.scoring import Scored, score_together, stage
from degman_core.config import GateSettings
from degman_core.frames import Frame
from degman_core.perception.pipeline import Pipeline


def watch(
    pipeline: Pipeline,
    frames: Iterable[Frame],
    settings: GateSettings | None = None,
    detect: bool = True,
) -> Generator[tuple[Scored, Verdict], None, None]:
    """The frames' own times are the gate's clock. Without `detect`, only the monitor runs."""
    camera, streams = Camera(pipeline.settings, settings), pipeline.engine.streams

    def arrive(frame: Frame) -> Arrival:
        stamps = Stamps(frame.header[0] / 1e9, frame.stamp) if frame.header else None
        return camera.arrive(frame.stamp, stamps)

    def score(arrival: Arrival, frame: Frame) -> tuple[Arrival, Scored]:
        began = time.perf_counter()
        (scored,) = score_together([stage(pipeline, frame, detect and arrival.detect)])
        return arrival, replace(scored, seconds=time.perf_counter() - began)

    if streams == 1:
        yield from (camera.count(*score(arrive(frame), frame)) for frame in frames)
        return
    coming: deque[Future[tuple[Arrival, Scored]]] = deque()
    with ThreadPoolExecutor(streams, "degman-score") as scorers:
        try:
            for frame in frames:
                coming.append(scorers.submit(score, arrive(frame), frame))
                if len(coming) > 2 * streams:
                    yield camera.count(*coming.popleft().result())
        except Exception:
            # The frames before a source's failure are not lost with it.
            yield from (camera.count(*scoring.result()) for scoring in coming)
            raise
        yield from (camera.count(*scoring.result()) for scoring in coming)
