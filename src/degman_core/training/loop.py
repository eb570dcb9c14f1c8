"""The optimisation loop that every trainer uses: scheduled, checkpointed and resumable."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from tqdm import tqdm

from degman_core.errors import DegmanError
from degman_core.storage import atomic_write
from degman_core.training import ranks

Batch = TypeVar("Batch")

_CHECKPOINT_SECONDS = 30


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    from degman_core.runtime.openvino_backend import OpenVinoBackend

    return OpenVinoBackend().fastest == "bf16"


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    optimiser.zero_grad()
    torch.autograd.backward(loss, inputs=parameters)
    # With the loss among them, all ranks stop together if one diverges.
    overall = loss.detach().clone()
    ranks.average([overall, *(p.grad for p in parameters if p.grad is not None)])
    if not overall.isfinite():
        raise DegmanError("training diverged (the loss is not finite); lower the learning rate")
    nn.utils.clip_grad_norm_(parameters, 5.0)
    optimiser.step()


def _rate(steps: int, step: int) -> float:
    return min((step + 1) / (0.03 * steps), 0.5 + 0.5 * math.cos(math.pi * step / steps))


def fit(
    title: str,
    model: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    steps: int,
    batches: Callable[[range], Iterable[Batch]],
    update: Callable[[Batch, int], Tensor],
    checkpoint: Path,
    seed: int,
    stop: int | None = None,
) -> None:
    """Call `update(batch, step)` for each step that the checkpoint has not seen yet.

    `stop` ends early, without changing the schedule.
    The learning rates warm up and then fall on a cosine. All state lives in `model` and
    `optimisers`, and each step is seeded, so a resumed run ends where an unbroken one would.
    Under torchrun, `batches` gives this rank's share of each.
    """
    schedules = [LambdaLR(optimiser, partial(_rate, steps)) for optimiser in optimisers]
    stateful: list[Any] = [model, *optimisers, *schedules]
    done, stop = 0, stop or steps
    # One rank reads it, as shared storage may show each a different version.
    if saved := ranks.broadcast_from_rank0(
        lambda: checkpoint.exists() and torch.load(checkpoint, "cpu")
    ):
        done, states = saved
        for part, state in zip(stateful, states, strict=True):
            part.load_state_dict(state)
    ranks.align(model)
    remaining = range(done, stop)
    saved_at = time.monotonic()
    with tqdm(desc=title, initial=done, total=steps, unit="step", disable=None) as progress:
        for step, batch in zip(remaining, batches(remaining), strict=True):
            torch.manual_seed(seed * 1_000_003 + ranks.own_index(step))
            progress.set_postfix(loss=f"{update(batch, step).item():.3f}", refresh=False)
            for schedule in schedules:
                schedule.step()
            progress.update()
            due = step + 1 == stop or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
            if due and not ranks.rank():
                with atomic_write(checkpoint) as scratch:
                    torch.save((step + 1, [part.state_dict() for part in stateful]), scratch)
                saved_at = time.monotonic()
    ranks.align(model)
