"""UFEM's generator, and how it plugs into any convolutional torch model."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from degman_core.errors import DegmanError

Layer = TypeVar("Layer", bound=nn.Module)


def zeroed(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Modulation(nn.Module):
    """Scales and shifts each channel by a code that describes the frame. Starts as the identity."""

    def __init__(self, code: int, channels: int) -> None:
        super().__init__()
        self.affine = zeroed(nn.Linear(code, 2 * channels))

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        gain, shift = (self.affine(code) / self.affine.in_features**0.5)[..., None, None].chunk(
            2, 1
        )
        return features * (1 + gain) + shift


class Generator(nn.Module):
    """A small residual U-Net that starts as the identity.

    Nothing follows the residual sum, so it can produce the negative activations of SiLU networks.
    """

    def __init__(self, channels: int, width: int = 32, code: int = 0) -> None:
        super().__init__()
        middle, low = width * 3 // 2, width * 2
        self.enter = nn.Conv2d(channels, width, 1)
        self.down_middle = nn.Conv2d(width, middle, 3, 2, 1)
        self.down_low = nn.Conv2d(middle, low, 3, 2, 1)
        self.widen = nn.Conv2d(low, low, 3, 1, 2, 2)
        self.up_middle = nn.Conv2d(low, middle, 1)
        self.blend = nn.Conv2d(middle, middle, 3, 1, 1)
        self.up_top = nn.Conv2d(middle, width, 1)
        self.leave = zeroed(nn.Conv2d(width, channels, 1))
        self.modulation = Modulation(code, middle) if code else None
        for layer in (self.down_middle, self.down_low, self.widen, self.blend):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, features: Tensor, code: Tensor | None = None) -> Tensor:
        top = functional.relu(self.enter(features))
        middle = functional.relu(self.down_middle(top))
        if self.modulation is not None:
            middle = self.modulation(middle, code)
        low = functional.relu(self.widen(functional.relu(self.down_low(middle))))
        middle = functional.relu(self.blend(middle + _enlarge(self.up_middle(low), middle)))
        residual: Tensor = self.leave(functional.relu(top + _enlarge(self.up_top(middle), top)))
        return features + residual


def _enlarge(coarse: Tensor, like: Tensor) -> Tensor:
    # Exported graphs only see multiples of 32 pixels, where a fixed factor compiles better.
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        return functional.interpolate(coarse, scale_factor=2.0)
    return functional.interpolate(coarse, size=like.shape[2:])


def named_layer(model: nn.Module, name: str) -> nn.Module:
    try:
        return model.get_submodule(name)
    except AttributeError as error:
        children = ", ".join(child for child, _ in model.named_children())
        raise DegmanError(
            f"the model has no layer '{name}'; its top level has {children}"
        ) from error


def attach(model: nn.Module, layer: str, module: nn.Module) -> RemovableHandle:
    """Pass the named layer's output through `module` until the handle is removed."""
    return named_layer(model, layer).register_forward_hook(lambda _, __, output: module(output))
