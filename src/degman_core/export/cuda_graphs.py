"""CUDA graphs: one launch replays all of a frame's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from degman_core.export.graph import Graph
from degman_core.runtime.spec import Inputs, Tensors

_WARM_UP_RUNS = 3
# For the monitor, and for two branches at each of up to four strides.
_SIDE_STREAMS = 8


class Streams:
    """A small network's kernels each fill little of a GPU, so its branches run side by side."""

    def __init__(self, device: torch.device) -> None:
        self.main = torch.cuda.Stream(device)
        self._free = [torch.cuda.Stream(device) for _ in range(_SIDE_STREAMS)]

    def run_all(self, branches: Sequence[Callable[[], Any]]) -> list[Any]:
        """The branches keep their inputs alive until all are joined, so none is overwritten."""
        current, free, results = torch.cuda.current_stream(), self._free, []
        sides = free[: len(branches) - 1]
        self._free = free[len(sides) :]
        try:
            for side, branch in zip(sides, branches, strict=False):
                side.wait_stream(current)
                with torch.cuda.stream(side):
                    results.append(branch())
            return results + [branch() for branch in branches[len(sides) :]]
        finally:
            self._free = free
            for side in sides:
                current.wait_stream(side)


class Recording:
    """For inputs of one shape. A replay is one upload, one launch, one download and one wait."""

    def __init__(self, graph: Graph, inputs: list[Tensor], streams: Streams) -> None:
        self._stream, self._recorded = streams.main, torch.cuda.CUDAGraph()
        self._pinned, device = [tensor.pin_memory() for tensor in inputs], streams.main.device
        # The weights went up on the default stream.
        torch.cuda.synchronize(device)
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            self._on_device = [tensor.to(device) for tensor in inputs]
            for _ in range(_WARM_UP_RUNS):
                values = graph.compute(streams.run_all, *self._on_device)
            self._download = _packed(values).cpu().pin_memory()
            # Other threads of the process may use CUDA meanwhile.
            with torch.cuda.graph(
                self._recorded, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._results = _packed(graph.compute(streams.run_all, *self._on_device))
        parts = self._download.split([value.numel() for value in values])
        self._outputs = {
            name: part.view(value.dtype).view(value.shape).numpy()
            for name, part, value in zip(graph.spec.outputs, parts, values, strict=True)
        }

    def replay(self, frames: Sequence[Inputs]) -> Tensors:
        with torch.cuda.stream(self._stream):
            for index, pinned in enumerate(self._pinned):
                np.stack([inputs[index] for inputs in frames], out=pinned.numpy())
                self._on_device[index].copy_(pinned, non_blocking=True)
            self._recorded.replay()
            self._download.copy_(self._results, non_blocking=True)
        self._stream.synchronize()
        return self._outputs


def _packed(values: Sequence[Tensor]) -> Tensor:
    """Every output has four bytes a value."""
    return torch.cat([value.flatten().view(torch.float32) for value in values])
