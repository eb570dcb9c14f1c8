"""Engines that a backend builds from ONNX: each is checked once, then kept in the cache."""

import json
import logging
import threading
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
from degman_core.runtime.graph_cache import REFERENCE, ExportedGraph
from degman_core.runtime.spec import GraphSpec, Inputs, Outputs, Size, Tensors, Variant

logger = logging.getLogger(__name__)

# As `Engine.run`.
Runner = Callable[[Sequence[Inputs], Variant, float], list[Outputs]]
# A built engine's files, by name.
Blobs = dict[str, bytes]

# Each holds about 60 MB.
_MAX_TUNED = 12
_VERDICT = "verdict.json"


class Plan(NamedTuple):
    # None takes any size.
    size: Size | None
    precision: str
    batch: int

    def __str__(self) -> str:
        return "any size" if self.size is None else "{}x{}".format(*self.size)


class Backend(Protocol):
    description: str
    device: str
    # The library's version and the device, which a built engine is tied to.
    identity: str
    # Whether a build is light enough to run beside a live camera.
    builds_live: bool
    # As in `Engine`.
    streams: int
    staged: bool

    def build(self, graph: ExportedGraph, plan: Plan) -> Blobs: ...

    def load(self, blobs: Blobs, spec: GraphSpec, plan: Plan) -> Runner: ...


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
        self.streams, self.staged = backend.streams, backend.staged
        self._general: Runner | None = None
        self._tuned: dict[Size, Future[Runner | None]] = {}
        self._tuner, self._lock = ThreadPoolExecutor(1, "degman-tune"), threading.Lock()

    def build(self, size: Size | None, retry_refused: bool = True) -> Deviation:
        """Have the engine in the cache, or raise. Returns how far it is off."""
        usable = (lambda folder: any(folder.glob("*.bin"))) if retry_refused else bool
        return self._accepted(self._plan(size), usable)[1]

    def run(self, frames: Sequence[Inputs], variant: Variant, confidence: float) -> list[Outputs]:
        height, width = frames[0][0].shape[:2]
        tuned = self._tuned.get((width, height))
        runner = tuned.result() if tuned is not None and tuned.done() else None
        if runner is None:
            with self._lock:
                runner = self._general = self._general or self._load(self._plan(None))
        return runner(frames, variant, confidence)

    def tune(self, size: Size, wait: bool) -> None:
        with self._lock:
            if size not in self._tuned and len(self._tuned) < _MAX_TUNED:
                self._tuned[size] = self._tuner.submit(self._load_tuned, self._plan(size))
        if wait and size in self._tuned:
            self._tuned[size].result()

    def reference(self) -> Tensors:
        return self.graph.tensors(REFERENCE)

    def _plan(self, size: Size | None) -> Plan:
        return Plan(size, self.precision, self.batch)

    def _folder(self, plan: Plan) -> Path:
        return cache.entry_folder("engines", self.graph.identity, self._backend.identity, *plan)

    def _load_tuned(self, plan: Plan) -> Runner | None:
        try:
            if self._backend.builds_live or cache.is_whole(self._folder(plan)):
                return self._load(plan)
        except Exception as error:  # The general engine has passed its checks, and goes on.
            logger.warning("No engine is tuned to %s: %s", plan, error)
        return None

    def _load(self, plan: Plan) -> Runner:
        blobs = _read(self._accepted(plan, bool)[0])
        try:
            return self._backend.load(blobs, self.spec, plan)
        except StaleEngineError:
            # Unless another process has replaced it meanwhile.
            rebuilt, _ = self._accepted(plan, lambda folder: _read(folder) != blobs)
            return self._backend.load(_read(rebuilt), self.spec, plan)

    def _accepted(self, plan: Plan, usable: Callable[[Path], bool]) -> tuple[Path, Deviation]:
        """A refusal is kept too, so that a start which falls back does not build each time."""
        folder = cache.ensure(self._folder(plan), partial(self._build, plan), usable)
        verdict = json.loads((folder / _VERDICT).read_bytes())
        if verdict["problem"]:
            raise EngineError(f"{self.description} was refused: it {verdict['problem']}")
        return folder, Deviation(*verdict["deviation"])

    def _build(self, plan: Plan, folder: Path) -> None:
        logger.info("Building an engine, once: %s for %s", self.description, plan)
        blobs = self._backend.build(self.graph, plan)
        runner, problem, deviations = self._backend.load(blobs, self.spec, plan), None, []
        for variant in self.graph.variants:
            spec = self.spec.of(variant)
            found, expected = self._observe(runner, plan, variant)
            # The known pictures must also pass alone, as in a self-test.
            for end in (KNOWN, None):
                problem = problem or disagreement(found[:end], expected[:end], spec, self.precision)
            deviations.append(deviation(found, expected, spec))
        for name, blob in blobs.items() if problem is None else ():
            (folder / f"{name}.bin").write_bytes(blob)
        verdict = {"problem": problem, "deviation": [*map(max, zip(*deviations, strict=True))]}
        (folder / _VERDICT).write_text(json.dumps(verdict), "utf-8")

    def _observe(
        self, runner: Runner, plan: Plan, variant: Variant
    ) -> tuple[list[Tensors], list[Tensors]]:
        size, own, spec = plan.size or usual_size(self.spec), self._check.pictures, self.spec
        pictures, expected = known_pictures(size, reference := self.reference()), []
        if size == usual_size(spec):
            expected = recorded(reference, variant)
        pictures += [cover(picture, size) for picture in (own() if own else ())]
        if unrecorded := pictures[len(expected) :]:
            fp32 = partial(self._check.fp32().run, variant=variant)
            expected += observe(spec.of(variant), fp32, unrecorded)

        def run(frames: Sequence[Inputs], confidence: float) -> list[Outputs]:
            return runner(frames, variant, confidence)

        return observe(spec.of(variant), run, pictures, self.batch), expected


def _read(folder: Path) -> Blobs:
    return {path.stem: path.read_bytes() for path in folder.glob("*.bin")}
