"""Frames through their pipelines. Whatever fails becomes a problem that the gate hears of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from degman_core.errors import DegmanError, FrameError
from degman_core.frames import Frame
from degman_core.perception.pipeline import Pipeline
from degman_core.perception.scheduling import Job, run_together
from degman_core.results import Fault, Level, Problem, Result


@dataclass(frozen=True)
class Scored:
    """A frame with its result, if it has one, and the reason why it cannot be trusted, if any."""

    frame: Frame
    result: Result | None
    problem: Problem | None = None
    # What scoring it took.
    seconds: float = 0.0
    # The rest is known once its camera has counted it.
    repeated: bool = False
    needs_cleaning: bool = False

    @property
    def error(self) -> str | None:
        return self.problem.cause if self.problem else None

    @property
    def level(self) -> Level:
        return self.result.level if self.result and not self.problem else Level.UNSAFE


class Staged(NamedTuple):
    """A frame that is ready for the engine, or that carries the reason why it is not."""

    pipeline: Pipeline
    frame: Frame
    job: Job | None
    problem: Problem | None


def stage(pipeline: Pipeline, frame: Frame, detect: bool = True) -> Staged:
    if frame.image is None:
        fault = Fault.NO_FRAMES if frame.awaited else Fault.UNUSABLE
        return Staged(pipeline, frame, None, Problem(fault, frame.error or "no picture"))
    problem = Problem(Fault.CORRUPT, frame.error) if frame.error else None
    try:
        return Staged(pipeline, frame, pipeline.prepare(frame.image, detect), problem)
    except Exception as error:
        return Staged(pipeline, frame, None, _explain(error))


def score_together(staged: Sequence[Staged]) -> list[Scored]:
    try:
        passes = iter(run_together([item.job for item in staged if item.job]))
    except Exception as error:
        return [Scored(item.frame, None, item.problem or _explain(error)) for item in staged]
    scored = []
    for pipeline, frame, job, problem in staged:
        try:
            scored.append(Scored(frame, job and pipeline.judge(job, next(passes)), problem))
        except Exception as error:
            scored.append(Scored(frame, None, _explain(error)))
    return scored


def _explain(error: Exception) -> Problem:
    if isinstance(error, DegmanError):
        return Problem(
            Fault.UNUSABLE if isinstance(error, FrameError) else Fault.INFERENCE, str(error)
        )
    return Problem(Fault.INFERENCE, f"inference failed: {type(error).__name__}: {error}")
