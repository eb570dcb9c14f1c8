"""Frames through the pipeline and the gate, for recordings and live cameras alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from degman_core.config import GateSettings
from degman_core.errors import DegmanError
from degman_core.frames import Frame
from degman_core.gate import Gate, Verdict
from degman_core.pipeline import Pipeline
from degman_core.results import Result, State
from degman_core.stream import RepeatDetector


@dataclass(frozen=True)
class Scored:
    """A frame with its result, or with the reason why it has none."""

    frame: Frame
    result: Result | None
    error: str | None

    @property
    def level(self) -> State:
        return self.result.level if self.result else State.UNSAFE

    def count(self, gate: Gate, now: float, repeated: bool) -> Verdict:
        if self.result is None or self.error:
            return gate.fail(now, self.error or "no result")
        return gate.observe(now, self.result, repeated)


def score(pipeline: Pipeline, frame: Frame) -> Scored:
    if frame.image is None:
        return Scored(frame, None, frame.error)
    try:
        return Scored(frame, pipeline(frame.image), None)
    except DegmanError as error:
        return Scored(frame, None, str(error))
    except Exception as error:  # Whatever a backend raises, the gate must hear of it.
        return Scored(frame, None, f"inference failed: {type(error).__name__}: {error}")


def watch(
    pipeline: Pipeline, frames: Iterable[Frame], settings: GateSettings | None = None
) -> Iterator[tuple[Scored, Verdict]]:
    """Run a recording, with its own stamps as the gate's clock."""
    gate, repeats = Gate(settings), RepeatDetector()
    for frame in frames:
        scored = score(pipeline, frame)
        repeated = frame.image is not None and repeats.is_repeat(frame.image)
        yield scored, scored.count(gate, frame.stamp, repeated)
