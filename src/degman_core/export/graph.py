"""Detector, monitor and enhancer as one torch module, from uint8 pixels to raw outputs."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import OBB, RTDETRDecoder, YOLOEDetect

from degman_core.errors import DegmanError
from degman_core.frames.letterbox import STRIDE
from degman_core.models import detector as layers
from degman_core.models.enhancer import Enhancer
from degman_core.models.monitor import Monitor
from degman_core.models.tensors import as_input, cast
from degman_core.models.weights import WeightFile
from degman_core.runtime.spec import GraphSpec, ModelFiles, Variant

DEFAULT_SIZE = 640
_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Runs branches that do not depend on each other, and gives their results.
RunAll = Callable[[Sequence[Callable[[], Any]]], list[Any]]


class Graph(nn.Module):
    """Takes `spec.inputs` and gives `outputs`. With an enhancer, the boxes are repaired."""

    def __init__(
        self, spec: GraphSpec, detector: Any, monitor: Monitor | None, enhancer: Enhancer | None
    ) -> None:
        super().__init__()
        self.spec, self.detector, self.monitor, self.enhancer = spec, detector, monitor, enhancer
        self.eval().requires_grad_(False)

    def variant(self, variant: Variant) -> "Graph":
        enhancer = self.enhancer if variant == Variant.ENHANCED else None
        return Graph(self.spec.of(variant), self.detector, self.monitor, enhancer)

    @property
    def read_depth(self) -> int:
        """How many of the detector's layers the monitor and the enhancer read."""
        shared = self.monitor if self.monitor and self.monitor.layers is None else None
        return max(part.depth if part else 0 for part in (shared, self.enhancer))

    @property
    def outputs(self) -> list[str]:
        repaired = self.spec.layers("repaired") if self.enhancer is not None else []
        return self.spec.outputs + self.spec.layers() + repaired

    def lower_to(self, precision: str) -> "Graph":
        """Convolutions take this precision. Statistics, heads on them and outputs stay in FP32."""
        modules = []
        if self.detector is not None:
            # RT-DETR's decoder duplicates boxes in half precision.
            modules.append(self.detector.model[: -1 if self.spec.head == "queries" else None])
        if self.monitor is not None and self.monitor.layers is not None:
            modules.append(self.monitor.layers)
        if self.enhancer is not None:
            modules += [self.enhancer.stem, self.enhancer.modulations, self.enhancer.generators]
        for module in modules:
            module.to(_TYPES[precision])
        return self

    def forward(self, letterboxed: Tensor, stretched: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.compute(_in_turn, letterboxed, stretched)

    def compute(
        self, run_all: RunAll, letterboxed: Tensor, stretched: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        image = layers.scale(letterboxed)
        features: list[Tensor] = []
        branches = []
        if self.monitor is not None:
            if self.monitor.layers is None:
                features = self._layers(self.monitor.depth, image, features)
            branches.append(partial(self.monitor, image, features))
        if self.spec.head is not None:
            given = (image, features) if stretched is None else (layers.scale(stretched), [])
            branches.append(partial(self._from_stem, run_all, *given))
        return tuple(output for outputs in run_all(branches) for output in outputs)

    def _from_stem(self, run_all: RunAll, image: Tensor, done: Sequence[Tensor]) -> list[Tensor]:
        features = self._layers(self.spec.stem, image, done)
        stem = features[: self.spec.stem]
        if self.enhancer is not None:
            features = self.enhancer(image, self._layers(self.enhancer.depth, image, features))
            features = self._layers(self.spec.stem, image, features)
            stem += features[: self.spec.stem]
        return self._detect(run_all, image, features) + stem

    def _layers(self, count: int, image: Tensor, done: Sequence[Tensor]) -> list[Tensor]:
        image = as_input(self.detector, image)
        return layers.run_layers(self.detector.model[:count], image, done)

    def _detect(self, run_all: RunAll, image: Tensor, features: Sequence[Tensor]) -> list[Tensor]:
        head = self.detector.model[-1]
        # A backend that cuts the graph runs one head for both variants, and so applies this itself.
        logit_penalty = self.spec.logit_penalty * (self.enhancer is not None and not self.spec.stem)
        levels = layers.layer_input(head, image, self._layers(-1, image, features))
        if isinstance(head, RTDETRDecoder):
            boxes, confidence, class_id = head([*map(cast, levels)])[0].split([4, 1, 1], 2)
            confidence = (confidence[..., 0].logit(1e-6) - logit_penalty).sigmoid()
            return [boxes, confidence, class_id[..., 0].int()]
        branches = layers.head_branches(head)
        parts = [*branches["cls_head"], *(() if self.spec.sparse else branches["box_head"])]
        maps = run_all([partial(part, level) for part, level in zip(parts, cycle(levels))])
        logits, bins = maps[: len(levels)], maps[len(levels) :]
        if self.spec.sparse:
            return [*levels, *logits]
        # Distances stay in strides and anchors are added later, so half precision costs no pixels.
        boxes = cast(head.dfl(_joined(bins)))
        if isinstance(head, OBB):
            boxes = _upright(boxes, layers.angles(head, levels))
        scores = cast(_joined(logits))
        best = scores.amax(1, keepdim=True)
        return [boxes.transpose(1, 2), (best[:, 0] - logit_penalty).sigmoid(), _where(scores, best)]


def _in_turn(branches: Sequence[Callable[[], Any]]) -> list[Any]:
    return [branch() for branch in branches]


def _joined(levels: list[Tensor]) -> Tensor:
    return torch.cat([level.flatten(2) for level in levels], 2)


def _where(scores: Tensor, best: Tensor) -> Tensor:
    """An argmax. TensorRT makes TopK of the usual one, on which 10.3 has failed in INT8."""
    last = int(scores.shape[1]) - 1
    countdown = torch.arange(last, -1, -1.0, device=scores.device)[:, None]
    return (last - ((scores == best).float() * countdown).amax(1)).int()


def _upright(distances: Tensor, angle: Tensor) -> Tensor:
    """The distances to the sides of the upright box that encloses a turned one."""
    near, far = distances.chunk(2, 1)
    (x, y), half = ((far - near) / 2).chunk(2, 1), (far + near) / 2
    cos, sin = cast(angle).cos(), cast(angle).sin()
    centre = torch.cat([x * cos - y * sin, x * sin + y * cos], 1)
    reach = half * cos.abs() + torch.cat(half.chunk(2, 1)[::-1], 1) * sin.abs()
    return torch.cat([reach - centre, reach + centre], 1)


def assemble(files: ModelFiles) -> Graph:
    """Load the detector, and attach the first monitor and the enhancer that fit it."""
    detector = layers.load_detector(files.detector) if files.detector else None
    index = next((i for i, weights in enumerate(files.monitors) if _suits(weights, detector)), None)
    if files.monitors and index is None:
        raise DegmanError(
            f"the monitor was trained for {files.monitors[0].about['detector']} and does not fit "
            "this detector; train one with `degman train monitor`, or leave monitor at 'auto'"
        )
    monitor = None if index is None else Monitor.from_weights(files.monitors[index])
    prototype = [] if monitor is None else functional.normalize(monitor.prototype, dim=0).tolist()
    enhancer = None
    if files.enhancer is not None and _suits(files.enhancer, detector):
        enhancer = Enhancer.from_weights(files.enhancer, detector)
    spec = GraphSpec(
        monitor=index,
        enhancer=enhancer is not None,
        logit_penalty=0.0 if enhancer is None else float(enhancer.logit_penalty),
        prototype=tuple(prototype),
        soiling=monitor is not None and monitor.soiling is not None,
        **_describe(detector, files.size),
    )
    return Graph(spec, detector, monitor, enhancer)


def _suits(weights: WeightFile, detector: Any) -> bool:
    return "probe" not in weights.tensors or (
        detector is not None and layers.fits(detector, weights)
    )


def _rounded_up(size: int, stride: int) -> int:
    return size + -size % stride


def _describe(detector: Any, size: int) -> dict[str, Any]:
    if detector is None:
        return {
            "head": None,
            "names": (),
            "strides": (),
            "size": _rounded_up(size or DEFAULT_SIZE, STRIDE),
        }
    head = detector.model[-1]
    queries = isinstance(head, RTDETRDecoder)
    stride = max(int(detector.stride.max()), STRIDE)
    size = size or int(torch.tensor(detector.args.get("imgsz") or DEFAULT_SIZE).max())
    names = detector.names
    return {
        "head": "queries" if queries else "end-to-end" if head.end2end else "anchors",
        "names": tuple(str(names[class_id]) for class_id in range(len(names))),
        "strides": () if queries else tuple(int(value) for value in head.stride),
        "size": _rounded_up(size, stride),
        "agnostic_nms": isinstance(head, YOLOEDetect),
    }
