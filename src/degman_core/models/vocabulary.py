"""Detectors that take prompts, fixed to the class names that their checkpoint was saved with."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import C2fAttn, ImagePoolingAttn, WorldDetect

from degman_core.errors import DegmanError

# Ultralytics' prompt-free head names only the anchors that are this likely to hold anything.
_LEAST_OBJECTNESS = 0.001
_NEVER = -1e4


def bind_vocabulary(model: Any, path: Path) -> None:
    """Afterwards its layers take pictures alone, and its head has the usual two branches."""
    head = model.model[-1]
    if isinstance(head, WorldDetect):
        _bind_world(model)
    elif hasattr(head, "lrpc"):
        _bind_prompt_free(head)
    elif not head.is_fused:
        if not hasattr(model, "pe"):
            raise DegmanError(f"{path} has no classes yet: call set_classes on it, and save it")
        head.fuse(functional.normalize(model.pe.float(), dim=-1))


class _WithText(nn.Module):
    """A part of YOLO-World. Its text is the saved one, unless a layer has revised that."""

    text: Tensor

    def __init__(self, part: Any, text: Tensor, revised_by: int | None = None) -> None:
        super().__init__()
        self.part, self.f, self._revised = part, getattr(part, "f", -1), revised_by is not None
        if self._revised:
            self.f = [self.f, revised_by]
        self.register_buffer("text", text.float())

    def forward(self, given: Any) -> Tensor:
        if self._revised:
            return self.part(*given)
        first = given[0] if isinstance(given, list) else given
        return self.part(given, self.text.expand(first.shape[0], -1, -1))


class _PeaksOfParts(nn.Module):
    """Adaptive max pooling, which cannot itself be exported for any size."""

    def __init__(self, parts: int) -> None:
        super().__init__()
        self.parts = parts

    def forward(self, features: Tensor) -> Tensor:
        for axis in (2, 3):
            side, parts = features.shape[axis], self.parts
            spans = [(n * side // parts, ((n + 1) * side - 1) // parts + 1) for n in range(parts)]
            peaks = [features.narrow(axis, first, end - first).amax(axis) for first, end in spans]
            features = torch.stack(peaks, axis)
        return features


def _bind_world(model: Any) -> None:
    head, revised_by = model.model[-1], None
    for index, layer in enumerate(model.model):
        if isinstance(layer, C2fAttn):
            model.model[index] = _WithText(layer, model.txt_feats, revised_by)
        elif isinstance(layer, ImagePoolingAttn):
            layer.im_pools = nn.ModuleList(_PeaksOfParts(layer.k) for _ in layer.im_pools)
            model.model[index], revised_by = _WithText(layer, model.txt_feats), index
    for index, contrast in enumerate(head.cv4):
        head.cv3[index] = nn.Sequential(head.cv3[index], _WithText(contrast, model.txt_feats))


class _Naming(nn.Module):
    """The last step of a prompt-free class branch."""

    def __init__(self, part: Any) -> None:
        super().__init__()
        self.vocabulary, self.objectness = part.vocab, part.pf if part.enabled else None

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.vocabulary.weight.flatten(1)[..., None, None]
        logits = functional.conv2d(features, kernel, self.vocabulary.bias)
        if self.objectness is None:
            return logits
        empty = self.objectness(features)[:, :1].sigmoid() <= _LEAST_OBJECTNESS
        return logits + _NEVER * empty.to(logits.dtype)


def _bind_prompt_free(head: Any) -> None:
    branches = head.one2one if head.end2end else head.one2many
    parts = getattr(head, "one2one_lrpc", head.lrpc) if head.end2end else head.lrpc
    for part, boxes, classes in zip(parts, branches["box_head"], branches["cls_head"], strict=True):
        boxes.append(part.loc)
        classes.append(_Naming(part))
