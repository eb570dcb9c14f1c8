"""Ultralytics detectors, opened up so that their layers can be tapped."""

import copy
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import (
    Detect,
    RTDETRDecoder,
    WorldDetect,
    YOLOEDetect,
)
from ultralytics.nn.tasks import BaseModel, load_checkpoint, parse_model

from degman_core.errors import DegmanError
from degman_core.models.vocabulary import bind_vocabulary
from degman_core.models.weights import WeightFile

# Relative distance between probe responses. 8-bit rounding moves them by about 0.04, another
# detector by about 1.
MATCH_TOLERANCE = 0.12


def load_detector(path: Path, fuse: bool = True) -> Any:
    """The frozen model, with the head that Ultralytics' `predict` uses by default."""
    try:
        # Ultralytics edits some names, such as yolov5s.pt, and then downloads what they become.
        with tempfile.TemporaryDirectory() as folder:
            (link := Path(folder, "detector.pt")).symlink_to(path.resolve(strict=True))
            model, _ = load_checkpoint(str(link))
    except Exception as error:  # Unpickling a foreign file can raise anything.
        reason = re.sub(r"\S*/detector\.pt", "it", first_line(error))
        raise DegmanError(f"{path} is not an Ultralytics checkpoint: {reason}") from error
    head = model.model[-1] if isinstance(model, BaseModel) else model
    if not isinstance(head, Detect | RTDETRDecoder):
        raise DegmanError(f"{path} predicts no boxes: its head is {type(head).__name__}")
    if isinstance(head, Detect) and head.cv2 is not None:
        head.end2end = False
    if isinstance(head, WorldDetect | YOLOEDetect):
        bind_vocabulary(model, path)
    _take_colour(next(m for m in model.modules() if isinstance(m, nn.Conv2d)), path)
    return (model.fuse(verbose=False) if fuse else model).requires_grad_(False)


def first_line(error: Exception) -> str:
    """Of a library's message, which can run to pages."""
    return (str(error).removeprefix("ERROR ❌️").strip() or repr(error)).splitlines()[0]


def _take_colour(first: nn.Conv2d, path: Path) -> None:
    """A detector that was trained on grey pictures makes them from RGB in its first kernel."""
    if first.in_channels == 1:
        first.weight.data = first.weight.data * torch.tensor([0.299, 0.587, 0.114])[:, None, None]
        first.in_channels = 3
    if first.in_channels != 3:
        raise DegmanError(f"{path} takes {first.in_channels} channels; a camera gives 1 or 3")


def head_branches(head: Any) -> dict[str, Any]:
    """The `box_head` and `cls_head` in use, each with a module for every stride."""
    return head.one2one if head.end2end else head.one2many


def run_branch(head: Any, name: str, levels: Any) -> list[Tensor]:
    return [part(level) for part, level in zip(head_branches(head)[name], levels, strict=True)]


def angles(head: Any, levels: Any) -> Tensor:
    """N x 1 x anchors, in radians, from a head for oriented boxes."""
    return head.forward_head(levels, None, None, head_branches(head)["angle_head"])["angle"]


def normalise(bgr: Tensor) -> Tensor:
    """uint8 N x H x W x BGR to float N x RGB x H x W in [0, 1]."""
    return scale(bgr).flip(1)


def scale(pixels: Tensor) -> Tensor:
    """uint8 N x H x W x C to float N x C x H x W in [0, 1]. The memory stays channels-last."""
    return (pixels.float() / 255).permute(0, 3, 1, 2)


def layer_input(layer: Any, image: Tensor, outputs: Sequence[Tensor]) -> Tensor | list[Tensor]:
    if isinstance(layer.f, int):
        return outputs[layer.f] if outputs else image
    return [outputs[source] for source in layer.f]


def run_layers(layers: Any, image: Tensor, done: Sequence[Tensor] = ()) -> list[Tensor]:
    """The output of every layer. `done` holds those of the first few, which are not run again."""
    outputs = list(done)
    for layer in list(layers)[len(outputs) :]:
        outputs.append(layer(layer_input(layer, image, outputs)))
    return outputs


def output_shapes(model: Any, count: int) -> tuple[list[int], list[int]]:
    """The channels and the stride of each of the model's first layers."""
    side = 64
    image = next(model.parameters()).new_zeros(1, 3, side, side)
    outputs = run_layers(model.model[:count], image)
    return [output.shape[1] for output in outputs], [side // output.shape[2] for output in outputs]


def describe_layers(model: Any, count: int) -> dict[str, Any]:
    """What `build_layers` needs to make the model's first layers again."""
    keys = ("nc", "scale", "scales", "depth_multiple", "width_multiple", "activation")
    description = {key: model.yaml[key] for key in keys if key in model.yaml}
    rows = (model.yaml["backbone"] + model.yaml["head"])[:count]
    return copy.deepcopy({**description, "backbone": rows, "head": []})


def build_layers(description: dict[str, Any]) -> nn.Sequential:
    """Untrained layers, with batch norm as `load_detector(fuse=False)` gives them."""
    # Ultralytics evaluates this entry as Python, and a weight file must not run code.
    activation = description.get("activation") or "nn.SiLU()"
    if not hasattr(nn, activation.removeprefix("torch.").removeprefix("nn.").removesuffix("()")):
        raise DegmanError(f"the activation {activation!r} is not supported in an auxiliary monitor")
    layers: nn.Sequential = parse_model(copy.deepcopy(description), ch=3, verbose=False)[0]
    for module in layers.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-3
    return layers.eval()


@torch.no_grad()
def probe_response(layers: Any) -> Tensor:
    """How the last of these layers answers a fixed pattern of coloured waves."""
    axis = torch.linspace(0, 1, 64, device=next(layers.parameters()).device)
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    waves = [
        torch.sin(40 * x * y + 9 * k * x) * torch.cos(25 * y * y - 7 * k * y) for k in range(3)
    ]
    return run_layers(layers, 0.5 + 0.4 * torch.stack(waves)[None])[-1].float().cpu().contiguous()


def fits(detector: Any, weights: WeightFile) -> bool:
    """Whether the detector answers the probe as the one that these weights were trained on did."""
    depth, recorded = weights.about["probe_depth"], torch.tensor(weights.tensors["probe"])
    if depth >= len(detector.model):
        return False
    response = probe_response(detector.model[:depth])
    if response.shape != recorded.shape:
        return False
    return bool((response - recorded).norm() <= MATCH_TOLERANCE * recorded.norm())


@torch.no_grad()
def with_rounding_noise(module: nn.Module, seed: int) -> Any:
    """A copy whose kernels are off by up to half a step of 8-bit quantisation."""
    generator = torch.Generator().manual_seed(seed)
    noisy = copy.deepcopy(module)
    for name, layer in noisy.named_modules():
        # The box decoder's fixed ramp is not a learnt kernel.
        if isinstance(layer, nn.Conv2d) and ".dfl" not in name:
            step = layer.weight.abs().amax((1, 2, 3), keepdim=True) / 127
            layer.weight += (torch.rand(layer.weight.shape, generator=generator) - 0.5).to(
                step
            ) * step
    return noisy
