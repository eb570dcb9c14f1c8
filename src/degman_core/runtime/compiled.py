"""Engines that a backend builds from ONNX: each is checked once, then kept in the cache."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from degman_core.errors import EngineError, StaleEngineError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import cover
from degman_core.runtime import cache
from degman_core.runtime.accuracy import (
    KNOWN,
    Deviation,
    deviation,
    disagreement,
    known_pictures,
    observe,
    recorded,
    usual_size,
)
from degman_core.runtime.graph_cache import BOX_BRANCH, REFERENCE, ExportedGraph
from degman_core.runtime.sparse import SparseBoxes
from degman_core.runtime.spec import GraphSpec, Inputs, Outputs, Size, unbatched

logger = logging.getLogger(__name__)

# Takes frames of one size, and gives the graph's outputs with a batch axis.
Runner = Callable[[Sequence[Inputs]], Outputs]

# Each holds about 60 MB.
_MAX_TUNED = 12
_ENGINE, _VERDICT = "engine.bin", "verdict.json"


class Plan(NamedTuple):
    enhanced: bool
    # None takes any size.
    size: Size | None
    precision: str
    batch: int

    def __str__(self) -> str:
        size = "any size" if self.size is None else "{}x{}".format(*self.size)
        return size + " with the enhancer" * self.enhanced


class Backend(Protocol):
    description: str
    device: str
    # The library's version and the device, which a built engine is tied to.
    identity: str
    # Whether a build is light enough to run beside a live camera.
    builds_live: bool

    def build(self, onnx: Path, spec: GraphSpec, plan: Plan) -> bytes: ...

    def load(self, engine: bytes, spec: GraphSpec, plan: Plan) -> Runner: ...


class AccuracyCheck(NamedTuple):
    """What an engine is checked with, where the recorded reference does not reach."""

    fp32: Callable[[], "CompiledEngine"]
    # The user's own frames that calibration did not see.
    pictures: Callable[[], list[Image]] | None


class CompiledEngine:
    """Runs any size on one general engine, and a camera's size on one built for it."""

    def __init__(
        self,
        graph: ExportedGraph,
        backend: Backend,
        precision: str,
        batch: int,
        check: AccuracyCheck,
    ) -> None:
        self.graph, self.spec, self.precision, self.batch = graph, graph.spec, precision, batch
        self.description = f"{backend.description} in {precision.upper()}"
        self.device, self._backend, self._check = backend.device, backend, check
        self._sparse = None
        if self.spec.sparse:
            self._sparse = SparseBoxes(graph.tensors(BOX_BRANCH), self.spec.strides)
        self._general: dict[bool, Runner] = {}
        self._tuned: dict[tuple[bool, Size], Future[Runner | None]] = {}
        self._tuner = ThreadPoolExecutor(1, "degman-tune")

    def build(self, size: Size | None, retry_refused: bool = True) -> list[Deviation]:
        """Have each variant's engine in the cache, or raise. Returns how far they are off."""
        plans = [self._plan(enhanced, size) for enhanced in self.spec.variants]
        usable = (lambda folder: (folder / _ENGINE).exists()) if retry_refused else bool
        return [self._accepted(plan, usable)[1] for plan in plans]

    def run(self, frames: Sequence[Inputs], enhanced: bool, confidence: float) -> list[Outputs]:
        height, width = frames[0][0].shape[:2]
        tuned = self._tuned.get((enhanced, (width, height)))
        runner = tuned.result() if tuned is not None and tuned.done() else None
        if runner is None:
            if enhanced not in self._general:
                self._general[enhanced] = self._load(self._plan(enhanced, None))
            runner = self._general[enhanced]
        return self._run(runner, frames, confidence)

    def tune(self, size: Size, enhanced: bool, wait: bool) -> None:
        key = (enhanced, size)
        if key not in self._tuned and len(self._tuned) < _MAX_TUNED:
            self._tuned[key] = self._tuner.submit(self._load_tuned, self._plan(enhanced, size))
        if wait and key in self._tuned:
            self._tuned[key].result()

    def reference(self) -> Outputs:
        return self.graph.tensors(REFERENCE)

    def _run(self, runner: Runner, frames: Sequence[Inputs], confidence: float) -> list[Outputs]:
        outputs = unbatched(runner(frames))
        if self._sparse is None:
            return outputs
        return [self._sparse.complete(frame, confidence) for frame in outputs]

    def _plan(self, enhanced: bool, size: Size | None) -> Plan:
        return Plan(enhanced, size, self.precision, self.batch)

    def _folder(self, plan: Plan) -> Path:
        return cache.entry_folder("engines", self.graph.folder.name, self._backend.identity, *plan)

    def _load_tuned(self, plan: Plan) -> Runner | None:
        try:
            if self._backend.builds_live or cache.is_whole(self._folder(plan)):
                return self._load(plan)
        except Exception as error:  # The general engine has passed its checks, and goes on.
            logger.warning("No engine is tuned to %s: %s", plan, error)
        return None

    def _load(self, plan: Plan) -> Runner:
        engine = self._accepted(plan, bool)[0].read_bytes()
        try:
            return self._backend.load(engine, self.spec, plan)
        except StaleEngineError:
            # Unless another process has replaced it meanwhile.
            rebuilt, _ = self._accepted(plan, lambda old: (old / _ENGINE).read_bytes() != engine)
            return self._backend.load(rebuilt.read_bytes(), self.spec, plan)

    def _accepted(self, plan: Plan, usable: Callable[[Path], bool]) -> tuple[Path, Deviation]:
        """A refusal is kept too, so that a start which falls back does not build each time."""
        folder = cache.ensure(self._folder(plan), partial(self._build, plan), usable)
        verdict = json.loads((folder / _VERDICT).read_bytes())
        if verdict["problem"]:
            raise EngineError(f"{self.description} was refused: it {verdict['problem']}")
        return folder / _ENGINE, Deviation(*verdict["deviation"])

    def _build(self, plan: Plan, folder: Path) -> None:
        logger.info("Building an engine, once: %s for %s", self.description, plan)
        engine = self._backend.build(self.graph.onnx(plan.enhanced), self.spec, plan)
        found, expected = self._observe(self._backend.load(engine, self.spec, plan), plan)
        # The known pictures must also pass alone, as in a self-test.
        problem = disagreement(found[:KNOWN], expected[:KNOWN], self.spec, self.precision)
        problem = problem or disagreement(found, expected, self.spec, self.precision)
        if problem is None:
            (folder / _ENGINE).write_bytes(engine)
        verdict = {"problem": problem, "deviation": deviation(found, expected, self.spec)}
        (folder / _VERDICT).write_text(json.dumps(verdict), "utf-8")

    def _observe(self, runner: Runner, plan: Plan) -> tuple[list[Outputs], list[Outputs]]:
        size, own = plan.size or usual_size(self.spec), self._check.pictures
        pictures, expected = known_pictures(size), []
        if size == usual_size(self.spec):
            expected = recorded(self.reference(), plan.enhanced)
        pictures += [cover(picture, size) for picture in (own() if own else ())]
        if unrecorded := pictures[len(expected) :]:
            fp32 = self._check.fp32()
            run = partial(fp32.run, enhanced=plan.enhanced)
            expected += observe(fp32.spec, run, unrecorded)
        found = observe(self.spec, partial(self._run, runner), pictures, self.batch)
        return found, expected
