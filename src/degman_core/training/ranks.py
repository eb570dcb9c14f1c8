"""Training in several processes under torchrun. In one process, all of this does nothing."""

import contextlib
import io
import logging
import math
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_gather

from degman_core.errors import DegmanError
from degman_core.models.tensors import torch_device

Value = TypeVar("Value")

# Ranks wait for each other through stages that can take this long on a CPU.
_PATIENCE = timedelta(hours=6)


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def share(total: int) -> int:
    """This rank's part of a batch. ModelFiles are equal, so a batch may be rounded up."""
    return math.ceil(total / count())


def own_index(step: int) -> int:
    """Seeds a batch that no other rank or step has."""
    return step * count() + rank()


@contextlib.contextmanager
def joined(device_name: str, work: Path) -> Iterator[torch.device]:
    """Join the other ranks, if torchrun started any, and yield this rank's device."""
    device = torch_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    with contextlib.ExitStack() as stack:
        stack.callback(distributed.destroy_process_group)
        _check_shared(work)
        if rank():
            logging.getLogger("degman_core").setLevel(logging.ERROR)
            # Progress bars hide from what is not a terminal.
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        yield device


def _check_shared(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    own = work / f".rank-{uuid.uuid4().hex}"
    own.touch()
    seen = all((work / name).exists() for name in collect([own.name]))
    shared = all(collect([seen]))
    own.unlink()
    if not shared:
        raise DegmanError(f"{work} must be one folder for all ranks; put --work on shared storage")


def wait_for_all() -> None:
    if count() > 1:
        distributed.barrier()


def collect(items: list[Value]) -> list[Value]:
    """Every rank's items, in the order of the ranks."""
    if count() == 1:
        return items
    gathered: list[Any] = [None] * count()
    distributed.all_gather_object(gathered, items)
    return [item for part in gathered for item in part]


def broadcast_from_rank0(decide: Callable[[], Value]) -> Value:
    """For a result that all ranks must hold to the last bit."""
    return collect([] if rank() else [decide()])[0]


def gather(rows: Tensor) -> Tensor:
    """Every rank's rows. Gradients flow back to the rank that each came from."""
    return torch.cat(all_gather(rows.contiguous())) if count() > 1 else rows


def average(tensors: Iterable[Tensor]) -> None:
    """In place, in one exchange."""
    if count() > 1:
        tensors = list(tensors)
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) / count()
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def align(model: nn.Module) -> None:
    """Give every rank the first one's weights and running statistics."""
    if count() > 1:
        model.load_state_dict(
            broadcast_from_rank0(
                lambda: {name: value.cpu() for name, value in model.state_dict().items()}
            )
        )
