"""What goes into a graph, what comes out, and the interface that every engine offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from degman_core.frames.frame import Image
from degman_core.frames.letterbox import STRIDE, Letterbox
from degman_core.models.weights import WeightFile
from degman_core.results import Word

Tensors = dict[str, NDArray[Any]]
# One frame's uint8 RGB pictures, in the order of `GraphSpec.inputs`.
Inputs = list[Image]
# Width and height of a letterboxed frame.
Size = tuple[int, int]


class Variant(Word):
    """Which parts of the model a pass runs."""

    MONITOR = "monitor"
    # The monitor and the detector.
    PLAIN = "plain"
    # The same, with the enhancer ahead of the detector.
    ENHANCED = "enhanced"
    # For a repaired picture, whose scores are of no use.
    DETECTOR = "detector"


class Outputs(TypedDict, total=False):
    """One frame's outputs. `GraphSpec.outputs` says which of them a graph has."""

    embedding: NDArray[np.float32]  # (dimensions,), of unit length
    regime_logits: NDArray[np.float32]  # (regimes,)
    retention: NDArray[np.float32]  # ()
    soiling: NDArray[np.float32]  # (height / 32, width / 32), bars included
    occlusion: NDArray[np.float32]  # likewise: how much of the scene the soiling hides
    rotated: NDArray[np.float32]  # ()
    boxes: NDArray[np.float32]  # (anchors, 4)
    confidence: NDArray[np.float32]  # (anchors,)
    class_id: NDArray[np.int32]  # (anchors,)


def named(outputs: Outputs) -> Tensors:
    """For code that treats all outputs alike."""
    return cast(Tensors, outputs)


def typed(tensors: Tensors) -> Outputs:
    return cast(Outputs, tensors)


@dataclass(frozen=True)
class ModelFiles:
    detector: Path | None
    # In order of preference. None at all makes a graph that only detects.
    monitors: tuple[WeightFile, ...] = ()
    enhancer: WeightFile | None = None
    # The long side of the input; 0 takes the one that the detector was trained at.
    size: int = 0
    # The folder of ready graphs, which takes the detector's place.
    bundle: Path | None = None


class Prepared(NamedTuple):
    inputs: Inputs
    # For each input: the frame at the network's scale, in BGR and without bars.
    contents: list[Image]
    # For each input: how it relates to the frame. The monitor's is first, the detector's last.
    letterboxes: list[Letterbox]

    @classmethod
    def of(
        cls,
        contents: list[Image],
        letterboxes: list[Letterbox],
        paint: Callable[[Image], Image] | None = None,
    ) -> "Prepared":
        """`paint` changes what the network sees of each content."""
        seen = map(paint, contents) if paint else contents
        padded = [box.pad(content) for box, content in zip(letterboxes, seen, strict=True)]
        # Swapping bytes here is several times cheaper than reversing an axis in the graph.
        return cls([cv2.cvtColor(x, cv2.COLOR_BGR2RGB) for x in padded], contents, letterboxes)

    @property
    def letterbox(self) -> Letterbox:
        return self.letterboxes[-1]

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
    # A box also suppresses those of other classes, as Ultralytics has it for YOLOE.
    agnostic_nms: bool = False
    # Which of `ModelFiles.monitors` fitted, and whether the enhancer did.
    monitor: int | None
    enhancer: bool
    # Taken off the logits of the enhancer's detections.
    logit_penalty: float = 0.0
    # That monitor's healthy prototype, of unit length.
    prototype: tuple[float, ...] = ()
    # Whether it maps soiling and notices rotation.
    soiling: bool = False
    # The graph stops short of the box branch, which `runtime.sparse` runs where it is needed.
    sparse: bool = False
    # The graph also gives this many of the detector's first layers, for a backend to cut it at.
    stem: int = 0

    @property
    def variants(self) -> list[Variant]:
        """Those that have a graph of their own."""
        apart = self.monitor is not None and self.head is not None
        return [Variant.PLAIN, *[Variant.ENHANCED] * self.enhancer, *[Variant.MONITOR] * apart]

    def graph_of(self, variant: Variant) -> Variant:
        return variant if variant in self.variants else Variant.PLAIN

    def of(self, variant: Variant) -> "GraphSpec":
        """The inputs and outputs of that variant's graph."""
        if variant != Variant.MONITOR:
            return self
        return self.model_copy(update={"head": None, "sparse": False, "stem": 0})

    def layers(self, kind: str = "layer") -> list[str]:
        return [f"{kind}{index}" for index in range(self.stem)]

    @property
    def inputs(self) -> list[str]:
        """RT-DETR wants a stretched square, which the monitor would take for blur."""
        return ["letterboxed", "stretched"] if self.head == "queries" else ["letterboxed"]

    @property
    def outputs(self) -> list[str]:
        names = [] if self.monitor is None else ["embedding", "regime_logits", "retention"]
        names += ["soiling", "occlusion", "rotated"] * self.soiling
        if self.sparse:
            maps = [f"{kind}{stride}" for kind in ("features", "logits") for stride in self.strides]
            return names + maps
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

    def prepare(
        self,
        bgr: Image,
        long_side: int | None = None,
        paint: Callable[[Image], Image] | None = None,
    ) -> Prepared:
        frame = (bgr.shape[1], bgr.shape[0])
        boxes = [self.letterbox(frame, long_side), Letterbox.stretch(frame, self.size)]
        del boxes[len(self.inputs) :]
        return Prepared.of([box.resize(bgr) for box in boxes], boxes, paint)


class Engine(Protocol):
    spec: GraphSpec
    description: str
    # "cpu" or "cuda:N".
    device: str
    precision: str
    # The most frames that one call of `run` takes.
    batch: int
    # How many threads may call `run` at once.
    streams: int
    # A pass that follows the monitor's on the same inputs goes on from where that one stopped,
    # and does not give the scores again.
    staged: bool

    def run(self, frames: Sequence[Inputs], variant: Variant, confidence: float) -> list[Outputs]:
        """Outputs for frames of one size, valid until the thread's next call.

        `boxes` and `class_id` hold only where the confidence is above the given one.
        """

    def tune(self, size: Size, wait: bool) -> None:
        """Prepare the fastest way to run frames of this size. `run` works meanwhile."""

    def reference(self) -> Tensors:
        """What `runtime.accuracy.record_reference` gives for this graph in FP32."""


def unbatched(outputs: Tensors) -> list[Tensors]:
    return [dict(zip(outputs, frame, strict=True)) for frame in zip(*outputs.values(), strict=True)]
