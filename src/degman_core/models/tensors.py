"""Moving a torch module's state into and out of a weight file."""

from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import nn

from degman_core.errors import DegmanError
from degman_core.models.weights import WeightFile

Module = TypeVar("Module", bound=nn.Module)


def dump_tensors(module: nn.Module) -> dict[str, NDArray[Any]]:
    return {
        name: value.cpu().contiguous().numpy().copy() for name, value in module.state_dict().items()
    }


def load_tensors(module: Module, weights: WeightFile) -> Module:
    try:
        module.load_state_dict(
            {name: torch.tensor(weights.tensors[name]) for name in module.state_dict()}
        )
    except (KeyError, RuntimeError) as error:
        raise DegmanError(
            f"the {weights.kind} weights do not fit their own architecture: {error}"
        ) from error
    return module.eval()
