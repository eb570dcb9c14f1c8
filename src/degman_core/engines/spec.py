"""What goes into a graph, what comes out, and the interface that every backend offers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from numpy.typing import NDArray
from pydantic import BaseModel

from degman_core.frames.frame import Image
from degman_core.frames.letterbox import STRIDE, Letterbox
from degman_core.models.weights import WeightFile

Outputs = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Parts:
    detector: Path | None
    # In order of preference. None at all makes a graph that only detects.
    monitors: tuple[WeightFile, ...] = ()
    enhancer: WeightFile | None = None


class GraphSpec(BaseModel, frozen=True):
    """All that the runtime needs to know of a graph, so that it need not import torch."""

    # "anchors" needs NMS; "end-to-end" and RT-DETR's "queries" do not.
    head: Literal["anchors", "end-to-end", "queries"] | None
    names: tuple[str, ...]
    strides: tuple[int, ...]
    size: int
    # Which of `Parts.monitors` fitted, and whether the enhancer did.
    monitor: int | None
    enhancer: bool

    @property
    def variants(self) -> list[bool]:
        """The values that `enhanced` can take."""
        return [False, True] if self.enhancer else [False]

    @property
    def inputs(self) -> list[str]:
        """RT-DETR wants a stretched square, which the monitor would take for blur."""
        return ["letterboxed", "stretched"] if self.head == "queries" else ["letterboxed"]

    @property
    def outputs(self) -> list[str]:
        monitor = [] if self.monitor is None else ["embedding", "regime_logits", "retention"]
        return monitor + (["boxes", "confidence", "class_id"] if self.head else [])

    def letterboxes(self, frame: tuple[int, int], long_side: int | None = None) -> list[Letterbox]:
        """One for each input. The monitor reads the first and the detector the last."""
        fitted = Letterbox.fit(frame, long_side or self.size, max((STRIDE, *self.strides)))
        return [fitted, Letterbox.stretch(frame, self.size)][: len(self.inputs)]


class Engine(Protocol):
    spec: GraphSpec
    description: str

    def run(self, inputs: list[Image], enhanced: bool) -> Outputs:
        """One frame's outputs, without the batch axis. They stay valid until the next call."""

    def tune(self, inputs: list[Image], enhanced: bool, wait: bool) -> None:
        """Prepare the fastest way to run inputs of these shapes. `run` works meanwhile."""

    def reference(self) -> Outputs:
        """What `engines.reference.record_reference` gives for this graph."""
