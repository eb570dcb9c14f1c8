"""What goes into a graph, what comes out, and the interface that every engine offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import cv2
from numpy.typing import NDArray
from pydantic import BaseModel

from degman_core.frames.frame import Image
from degman_core.frames.letterbox import STRIDE, Letterbox
from degman_core.models.weights import WeightFile

Outputs = dict[str, NDArray[Any]]
# One frame's uint8 RGB pictures, in the order of `GraphSpec.inputs`.
Inputs = list[Image]
# Width and height of a letterboxed frame.
Size = tuple[int, int]


@dataclass(frozen=True)
class ModelFiles:
    detector: Path | None
    # In order of preference. None at all makes a graph that only detects.
    monitors: tuple[WeightFile, ...] = ()
    enhancer: WeightFile | None = None
    # Without this, only the layers that the monitor reads are run.
    detect: bool = True


class Prepared(NamedTuple):
    inputs: Inputs
    # The frame at the network's scale, in BGR and without bars.
    content: Image
    # How the detector's input relates to the frame.
    letterbox: Letterbox

    @property
    def size(self) -> Size:
        return self.inputs[0].shape[1], self.inputs[0].shape[0]


class GraphSpec(BaseModel, frozen=True):
    """All that the runtime needs to know of a graph, so that it need not import torch."""

    # "anchors" needs NMS; "end-to-end" and RT-DETR's "queries" do not.
    head: Literal["anchors", "end-to-end", "queries"] | None
    names: tuple[str, ...]
    strides: tuple[int, ...]
    size: int
    # Which of `ModelFiles.monitors` fitted, and whether the enhancer did.
    monitor: int | None
    enhancer: bool
    # That monitor's pristine prototype, of unit length.
    prototype: tuple[float, ...] = ()
    # The graph stops short of the box branch, which `runtime.sparse` runs where it is needed.
    sparse: bool = False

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
        names = [] if self.monitor is None else ["embedding", "regime_logits", "retention"]
        if self.sparse:
            maps = [f"{kind}{stride}" for kind in ("features", "logits") for stride in self.strides]
            return [*names, "confidence", *maps]
        return names + (["boxes", "confidence", "class_id"] if self.head else [])

    @property
    def stride(self) -> int:
        """Input sides are multiples of this."""
        return max((STRIDE, *self.strides))

    def input_shapes(self, size: Size | None, batch: int) -> dict[str, tuple[int, ...]]:
        """Without a size, the sides that can vary are -1."""
        width, height = size or (-1, -1)
        shapes = [(batch, height, width, 3), (batch, self.size, self.size, 3)]
        return dict(zip(self.inputs, shapes, strict=False))

    def letterbox(self, frame: tuple[int, int], long_side: int | None = None) -> Letterbox:
        return Letterbox.fit(frame, long_side or self.size, self.stride)

    def prepare(self, bgr: Image, long_side: int | None = None) -> Prepared:
        frame = (bgr.shape[1], bgr.shape[0])
        boxes = [self.letterbox(frame, long_side), Letterbox.stretch(frame, self.size)]
        del boxes[len(self.inputs) :]
        contents = [box.resize(bgr) for box in boxes]
        inputs = [box.pad(content) for box, content in zip(boxes, contents, strict=True)]
        # Swapping bytes here is several times cheaper than reversing an axis in the graph.
        inputs = [cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in inputs]
        return Prepared(inputs, contents[0], boxes[-1])


class Engine(Protocol):
    spec: GraphSpec
    description: str
    # "cpu" or "cuda:N".
    device: str
    precision: str
    # The most frames that one call of `run` takes.
    batch: int

    def run(self, frames: Sequence[Inputs], enhanced: bool, confidence: float) -> list[Outputs]:
        """Outputs for frames of one size, valid until the next call.

        `boxes` and `class_id` hold only where the confidence is above the given one.
        """

    def tune(self, size: Size, enhanced: bool, wait: bool) -> None:
        """Prepare the fastest way to run frames of this size. `run` works meanwhile."""

    def reference(self) -> Outputs:
        """What `runtime.accuracy.record_reference` gives for this graph in FP32."""


def unbatched(outputs: Outputs) -> list[Outputs]:
    return [dict(zip(outputs, frame, strict=True)) for frame in zip(*outputs.values(), strict=True)]
