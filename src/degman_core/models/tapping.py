"""Reading any torch model's features at named layers, and feeding it replacements for them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from degman_core.errors import DegmanError
from degman_core.models.generator import named_layer


class _Reached(Exception):  # noqa: N818
    """Ends a forward pass once the last tap has been read."""


class Taps:
    """`layers` are in the order in which they run. UFEM is inserted after the first."""

    def __init__(self, model: nn.Module, layers: Sequence[str]) -> None:
        self.model = model.eval().requires_grad_(False)
        self.layers = [named_layer(model, name) for name in layers]

    def __call__(
        self, images: Tensor, count: int, replacement: Tensor | None = None
    ) -> list[Tensor]:
        """The first `count` taps, with `replacement` in place of the first one's own features."""
        if replacement is not None and count == 1:
            return [replacement]
        found: list[Tensor] = []

        def read(_: nn.Module, __: Any, output: Tensor) -> Tensor:
            found.append(output if found or replacement is None else replacement)
            if len(found) == count:
                raise _Reached
            # The next layer may work in place.
            return found[-1].clone()

        with ExitStack() as hooks, suppress(_Reached):
            for layer in self.layers[:count]:
                hooks.callback(layer.register_forward_hook(read).remove)
            self.model(images)
        if len(found) < count or not all(torch.is_tensor(tap) and tap.ndim == 4 for tap in found):
            raise DegmanError(
                f"UFEM needs {count} layers that run in turn and each give one NxCxHxW map"
            )
        return found


def gram(features: Tensor) -> Tensor:
    """Each image's channel correlations: the Deep Channel Prior."""
    flat = features.flatten(2)
    return flat @ flat.transpose(1, 2) / features[0].numel()
