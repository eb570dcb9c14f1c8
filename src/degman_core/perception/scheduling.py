"""Which engine a frame runs on, and with which others. It decides speed, never a result."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from degman_core.errors import InferenceError
from degman_core.runtime.spec import Engine, Inputs, Outputs, Prepared, Size, Variant, named, typed

# A shape that comes this many times in a row is a camera's, and worth an engine of its own.
_FRAMES_BEFORE_TUNING = 30


class Scheduler:
    """For one camera.

    A staged engine stops after the monitor and goes on as that decides. On others, each frame
    starts with the variant that the last one needed, and a right guess is one pass.
    """

    def __init__(self, engine: Engine, live: bool) -> None:
        self.engine, self.guess = engine, Variant.PLAIN
        # A live camera must not hold up the others while its engine compiles.
        self._waits = not live
        self._size: Size | None = None
        self._streak = 0

    def tune_if_steady(self, size: Size) -> None:
        self._size, self._streak = size, self._streak + 1 if size == self._size else 1
        if self._waits or self._streak >= _FRAMES_BEFORE_TUNING:
            self.engine.tune(size, self._waits)
        self._waits = False

    def complete(
        self, job: "Job", first: "Pass", enhanced: bool, repaired: Inputs | None
    ) -> Outputs:
        """Outputs that hold the boxes, of the repaired picture if there is one."""
        variant = Variant.ENHANCED if enhanced else Variant.DETECTOR if repaired else Variant.PLAIN
        self.guess = Variant.MONITOR if repaired else variant
        if first.variant == variant and not repaired:
            return first.outputs
        return finite(*self.engine.run([repaired or job.prepared.inputs], variant, job.confidence))


class Job(NamedTuple):
    scheduler: Scheduler
    prepared: Prepared
    confidence: float
    detect: bool


class Pass(NamedTuple):
    variant: Variant
    outputs: Outputs


def run_together(jobs: Sequence[Job]) -> list[Pass]:
    """The first pass for one frame of each camera, shared where it can be."""
    groups = defaultdict(list)
    for index, (scheduler, prepared, _, detect) in enumerate(jobs):
        scheduler.tune_if_steady(prepared.size)
        variant = scheduler.guess if detect and not scheduler.engine.staged else Variant.MONITOR
        groups[scheduler.engine, prepared.size, variant].append(index)
    found: dict[int, Pass] = {}
    for (engine, _, variant), group in groups.items():
        for start in range(0, len(group), engine.batch):
            batch = group[start : start + engine.batch]
            frames = [jobs[index].prepared.inputs for index in batch]
            outputs = engine.run(frames, variant, min(jobs[index].confidence for index in batch))
            for index, own in zip(batch, outputs, strict=True):
                # The next pass may reuse the engine's buffers.
                copied = {name: np.array(values) for name, values in named(own).items()}
                found[index] = Pass(variant, finite(typed(copied)))
    return [found[index] for index in range(len(jobs))]


def finite(outputs: Outputs) -> Outputs:
    for name, values in named(outputs).items():
        if not np.isfinite(values).all():
            raise InferenceError(f"inference returned NaN or infinity in {name}")
    return outputs
