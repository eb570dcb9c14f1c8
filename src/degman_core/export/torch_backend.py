"""The graph itself: the FP32 reference on a CPU, and the GPU path where TensorRT is absent."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from degman_core.export.graph import Graph
from degman_core.models.tensors import torch_device
from degman_core.runtime.accuracy import record_reference
from degman_core.runtime.spec import Inputs, Outputs, Size, unbatched

# Each holds its own activations on the GPU.
_MAX_RECORDINGS = 16
_WARM_UP_RUNS = 3


class TorchEngine:
    def __init__(self, graph: Graph, device: str, precision: str = "fp32", batch: int = 1) -> None:
        self.spec, self.precision, self.batch = graph.spec, precision, batch
        self._device = torch_device(device)
        self.device = "cpu" if self._device.type == "cpu" else f"cuda:{self._device.index or 0}"
        self.description = f"torch on {self.device} in {precision.upper()}"
        self.is_the_reference = self._device.type == "cpu" and precision == "fp32"
        self._fp32 = graph
        if precision != "fp32":
            graph = copy.deepcopy(graph).lower_to(precision)
        graph = graph.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._variants = [graph.variant(enhanced) for enhanced in (False, True)]
        self._steady: set[tuple[bool, Size]] = set()
        self._recordings: dict[tuple[bool, Size, int], _Recording] = {}
        self._reference: Outputs | None = None

    @torch.inference_mode()
    def run(self, frames: Sequence[Inputs], enhanced: bool, confidence: float) -> list[Outputs]:
        inputs = [torch.from_numpy(np.stack(images)) for images in zip(*frames, strict=True)]
        graph, size = self._variants[enhanced], (inputs[0].shape[2], inputs[0].shape[1])
        key = (enhanced, size, len(frames))
        room = len(self._recordings) < _MAX_RECORDINGS
        if key not in self._recordings and key[:2] in self._steady and room:
            self._recordings[key] = _Recording(graph, inputs, self._device)
        if key in self._recordings:
            values = self._recordings[key].replay(inputs)
        else:
            values = [value.cpu() for value in graph(*(x.to(self._device) for x in inputs))]
        arrays = (value.numpy() for value in values)
        return unbatched(dict(zip(self.spec.outputs, arrays, strict=True)))

    def tune(self, size: Size, enhanced: bool, wait: bool) -> None:
        # RT-DETR copies from the host in mid-run, which a CUDA graph cannot hold.
        if self._device.type == "cuda" and self.spec.head != "queries":
            self._steady.add((enhanced, size))

    def reference(self) -> Outputs:
        if self._reference is None:
            self._reference = record_reference(TorchEngine(copy.deepcopy(self._fp32), "cpu"))
        return self._reference


class _Recording:
    """A CUDA graph: one launch replays all kernels for inputs of one shape."""

    def __init__(self, graph: Graph, inputs: list[Tensor], device: torch.device) -> None:
        self._stream, self._recorded = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._inputs = [tensor.pin_memory() for tensor in inputs]
        # The weights went up on the default stream.
        torch.cuda.synchronize(device)
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            self._on_device = [tensor.to(device) for tensor in inputs]
            for _ in range(_WARM_UP_RUNS):
                eager = [value.cpu() for value in graph(*self._on_device)]
            # Other threads of the process may use CUDA meanwhile.
            with torch.cuda.graph(
                self._recorded, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._results = graph(*self._on_device)
        self._outputs = [value.pin_memory() for value in eager]

    def replay(self, inputs: list[Tensor]) -> list[Tensor]:
        with torch.cuda.stream(self._stream):
            for given, pinned, target in zip(inputs, self._inputs, self._on_device, strict=True):
                target.copy_(pinned.copy_(given), non_blocking=True)
            self._recorded.replay()
            for result, pinned in zip(self._results, self._outputs, strict=True):
                pinned.copy_(result, non_blocking=True)
        self._stream.synchronize()
        return self._outputs
