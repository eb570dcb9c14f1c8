"""Detector, monitor and enhancer as one torch module, from uint8 pixels to raw outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import RTDETRDecoder

from degman_core.errors import DegmanError
from degman_core.models import detector as layers
from degman_core.models.enhancer import Enhancer
from degman_core.models.monitor import Monitor
from degman_core.models.tensors import as_input, cast
from degman_core.models.weights import WeightFile
from degman_core.runtime.spec import GraphSpec, ModelFiles

DEFAULT_SIZE = 640
_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Graph(nn.Module):
    """Takes `spec.inputs` and gives `spec.outputs`. With an enhancer, the boxes are repaired."""

    def __init__(
        self, spec: GraphSpec, detector: Any, monitor: Monitor | None, enhancer: Enhancer | None
    ) -> None:
        super().__init__()
        self.spec, self.detector, self.monitor, self.enhancer = spec, detector, monitor, enhancer
        self.eval().requires_grad_(False)

    def variant(self, enhanced: bool) -> "Graph":
        return self if enhanced else Graph(self.spec, self.detector, self.monitor, None)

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
        image = layers.scale(letterboxed)
        outputs: list[Tensor] = []
        features: list[Tensor] = []
        if self.monitor is not None:
            if self.monitor.layers is None:
                features = self._layers(self.monitor.depth, image, features)
            outputs += self.monitor(image, features)
        if self.spec.head is not None:
            if stretched is not None:
                image, features = layers.scale(stretched), []
            outputs += self._detect(image, features)
        return tuple(outputs)

    def _layers(self, count: int, image: Tensor, done: Sequence[Tensor]) -> list[Tensor]:
        image = as_input(self.detector, image)
        return layers.run_layers(self.detector.model[:count], image, done)

    def _detect(self, image: Tensor, features: Sequence[Tensor]) -> list[Tensor]:
        head = self.detector.model[-1]
        logit_penalty: Tensor | float = 0.0
        if self.enhancer is not None:
            logit_penalty = self.enhancer.logit_penalty
            features = self.enhancer(image, self._layers(self.enhancer.depth, image, features))
        levels = layers.layer_input(head, image, self._layers(-1, image, features))
        if isinstance(head, RTDETRDecoder):
            boxes, confidence, class_id = head([*map(cast, levels)])[0].split([4, 1, 1], 2)
            confidence = (confidence[..., 0].logit(1e-6) - logit_penalty).sigmoid()
            return [boxes, confidence, class_id[..., 0].int()]
        if self.spec.sparse:
            logits = [
                branch(level)
                for branch, level in zip(
                    layers.head_branches(head)["cls_head"], levels, strict=True
                )
            ]
            best = torch.cat([level.amax(1).flatten(1) for level in logits], 1)
            # Channels-last is how engines hold these maps, so handing them over costs no copy.
            maps = [level.permute(0, 2, 3, 1) for level in (*levels, *logits)]
            return [(best - logit_penalty).sigmoid(), *maps]
        raw = head.forward_head(levels, **layers.head_branches(head))
        # Distances stay in strides and anchors are added later, so half precision costs no pixels.
        boxes = cast(head.dfl(raw["boxes"]).transpose(1, 2))
        best, class_id = raw["scores"].max(1)
        return [boxes, (cast(best) - logit_penalty).sigmoid(), class_id.int()]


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
        prototype=tuple(prototype),
        **_describe(detector),
    )
    if not files.detect:
        spec = spec.model_copy(update={"head": None, "names": ()})
    return Graph(spec, detector, monitor, enhancer)


def _suits(weights: WeightFile, detector: Any) -> bool:
    return "probe" not in weights.tensors or (
        detector is not None and layers.fits(detector, weights)
    )


def _describe(detector: Any) -> dict[str, Any]:
    if detector is None:
        return {"head": None, "names": (), "strides": (), "size": DEFAULT_SIZE}
    head = detector.model[-1]
    queries = isinstance(head, RTDETRDecoder)
    stride = max(int(detector.stride.max()), 32)
    size = int(torch.tensor(detector.args.get("imgsz") or DEFAULT_SIZE).max())
    names = detector.names
    return {
        "head": "queries" if queries else "end-to-end" if head.end2end else "anchors",
        "names": tuple(str(names[class_id]) for class_id in range(len(names))),
        "strides": () if queries else tuple(int(value) for value in head.stride),
        "size": size + -size % stride,
    }
