"""Rewrites that leave a graph's results as they are and spare an engine copies and arithmetic."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import OBB, Bottleneck, C2f, Concat, Conv

from degman_core.export.graph import Graph
from degman_core.models.detector import head_branches, output_shapes
from degman_core.runtime.spec import Tensors


class _Halves(nn.Module):
    """A C2f block whose first convolution writes its two halves apart, so nothing is split.

    With `coarse` channels, it takes a map at half the resolution and one at the full. Projecting
    the first before it is enlarged does a quarter of that work, and joins nothing.
    """

    def __init__(self, block: Any, coarse: int = 0) -> None:
        super().__init__()
        self.f = block.f
        self.act, self.m, self.cv2 = block.cv1.act, block.m, block.cv2
        self.fine, self.coarse = nn.ModuleList(), nn.ModuleList()
        if self.m and type(self.m[-1]) is Bottleneck and self.m[-1].add:
            # The last shortcut goes straight to the projection, which can add it for nothing.
            *_, before, last = self.cv2.conv.weight.data.chunk(len(self.m) + 2, 1)
            before += last
            self.m[-1].add = False
        conv = block.cv1.conv
        for weight, bias in zip(conv.weight.chunk(2), conv.bias.chunk(2), strict=True):
            self.fine.append(_pointwise(weight[:, coarse:], bias))
            if coarse:
                self.coarse.append(_pointwise(weight[:, :coarse], None))

    def forward(self, given: Any) -> Tensor:
        if self.coarse:
            halves = [
                fine(given[1]) + functional.interpolate(coarse(given[0]), scale_factor=2.0)
                for fine, coarse in zip(self.fine, self.coarse, strict=True)
            ]
        else:
            halves = [fine(given) for fine in self.fine]
        parts = [self.act(half) for half in halves]
        for bottleneck in self.m:
            parts.append(bottleneck(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


def _pointwise(weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    conv = nn.Conv2d(weight.shape[1], weight.shape[0], 1, bias=bias is not None)
    conv.weight.data = weight.clone()
    if conv.bias is not None and bias is not None:
        conv.bias.data = bias.clone()
    return conv.requires_grad_(False)


def streamline(graph: Graph) -> None:
    """Rewrite the graph's layers in place."""
    if graph.enhancer is not None:
        for index, layer in enumerate(graph.enhancer.stem):
            if _is_c2f(layer):
                graph.enhancer.stem[index] = _Halves(layer)
    if graph.detector is None:
        return
    layers = graph.detector.model
    channels, _ = output_shapes(graph.detector, len(layers) - 1)
    for index, layer in enumerate(layers):
        if not _is_c2f(layer):
            continue
        coarse = channels[index - 2] if _joins_an_enlarged_map(graph, index) else 0
        layers[index] = _Halves(layer, coarse)
        for place in (index - 2, index - 1) if coarse else ():
            passage: Any = nn.Identity()
            passage.f = layers[place].f
            layers[place] = passage


def _is_c2f(layer: Any) -> bool:
    return type(layer).forward is C2f.forward and type(layer.cv1) is Conv


def _joins_an_enlarged_map(graph: Graph, index: int) -> bool:
    """Whether the two layers before this one enlarge a map and join another, for it alone."""
    if index - 2 < graph.read_depth or {index - 2, index - 1} & {*graph.detector.save}:
        return False
    enlarge, join, block = graph.detector.model[index - 2 : index + 1]
    return (
        isinstance(enlarge, nn.Upsample)
        and (enlarge.mode, enlarge.scale_factor) == ("nearest", 2)
        and isinstance(join, Concat)
        and (len(join.f), join.f[0], block.f) == (2, -1, -1)
    )


def box_branch_weights(graph: Graph) -> Tensors | None:
    """Matrices for `runtime.sparse`, or None if the box branch is not of the usual form."""
    if graph.spec.head in (None, "queries") or isinstance(graph.detector.model[-1], OBB):
        return None
    weights, branches = {}, head_branches(graph.detector.model[-1])["box_head"]
    for stride, branch in zip(graph.spec.strides, branches, strict=True):
        if len(branch) != 3 or not all(map(_is_plain_3x3, branch[:2])):
            return None
        for step, conv in enumerate((branch[0].conv, branch[1].conv, branch[2])):
            kernel = conv.weight.permute(2, 3, 1, 0).flatten(0, 2)
            weights[f"{stride}/{step}/kernel"] = kernel.contiguous().numpy()
            weights[f"{stride}/{step}/bias"] = conv.bias.numpy()
    return weights


def _is_plain_3x3(layer: Any) -> bool:
    if type(layer) is not Conv or not isinstance(layer.act, nn.SiLU):
        return False
    conv = layer.conv
    return (conv.kernel_size, conv.dilation, conv.groups) == ((3, 3), (1, 1), 1)
