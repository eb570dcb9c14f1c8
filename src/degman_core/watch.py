"""Frames through the pipeline and the gate, for recordings and live cameras alike."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from degman_core.camera.gate import Gate, Verdict
from degman_core.camera.stream import RepeatDetector
from degman_core.config import GateSettings
from degman_core.errors import DegmanError
from degman_core.frames import Frame
from degman_core.perception.pipeline import Pipeline, run_together
from degman_core.results import Result, State
from degman_core.runtime.spec import Prepared


@dataclass(frozen=True)
class Scored:
    """A frame with its result, or with the reason why it has none."""

    frame: Frame
    result: Result | None
    error: str | None
    # What `watch` took to score it.
    seconds: float = 0.0

    @property
    def level(self) -> State:
        return self.result.level if self.result else State.UNSAFE

    def count(self, gate: Gate, now: float, repeated: bool) -> Verdict:
        if self.result is None or self.error:
            return gate.fail(now, self.error or "no result")
        return gate.observe(now, self.result, repeated)


class Staged(NamedTuple):
    """A frame that is ready for the engine, or that carries the reason why it is not."""

    pipeline: Pipeline
    frame: Frame
    prepared: Prepared | None


def stage(pipeline: Pipeline, frame: Frame) -> Staged:
    try:
        return Staged(
            pipeline, frame, None if frame.image is None else pipeline.prepare(frame.image)
        )
    except Exception as error:
        return Staged(pipeline, replace(frame, error=_explain(error)), None)


def score_together(staged: Sequence[Staged]) -> list[Scored]:
    """Score frames of pipelines that share an engine. Whatever fails, the gate hears of it."""
    ready = [(item.pipeline, item.prepared) for item in staged if item.prepared is not None]
    try:
        outputs = iter(run_together(ready) if ready else ())
    except Exception as error:
        return [Scored(item.frame, None, item.frame.error or _explain(error)) for item in staged]
    scored = []
    for pipeline, frame, prepared in staged:
        try:
            result = prepared and pipeline.judge(prepared, next(outputs))
            scored.append(Scored(frame, result, frame.error))
        except Exception as error:
            scored.append(Scored(frame, None, _explain(error)))
    return scored


def _explain(error: Exception) -> str:
    if isinstance(error, DegmanError):
        return str(error)
    return f"inference failed: {type(error).__name__}: {error}"


def watch(
    pipeline: Pipeline, frames: Iterable[Frame], settings: GateSettings | None = None
) -> Iterator[tuple[Scored, Verdict]]:
    """Run a recording, with its own stamps as the gate's clock."""
    gate, repeats = Gate(settings), RepeatDetector()
    for frame in frames:
        began = time.perf_counter()
        (scored,) = score_together([stage(pipeline, frame)])
        scored = replace(scored, seconds=time.perf_counter() - began)
        repeated = frame.image is not None and repeats.is_repeat(frame.image)
        yield scored, scored.count(gate, frame.stamp, repeated)
