"""The graph itself: the FP32 reference on a CPU, and the GPU path where TensorRT is absent."""

import copy
import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from degman_core.export.graph import Graph
from degman_core.models.tensors import torch_device
from degman_core.runtime.accuracy import record_reference
from degman_core.runtime.spec import Inputs, Outputs, Size, Tensors, Variant, typed, unbatched

# Each holds its own activations on the GPU.
_MAX_RECORDINGS = 32
_WARM_UP_RUNS = 3


class TorchEngine:
    staged, streams = False, 1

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
        self._variants = {variant: graph.variant(variant) for variant in self.spec.variants}
        self._steady: set[Size] = set()
        self._recordings: dict[tuple[Variant, Size, int], _Recording] = {}
        # RT-DETR copies from the host in mid-run, which a CUDA graph cannot hold.
        self._can_record = self._device.type == "cuda" and self.spec.head != "queries"
        self._reference: Tensors | None = None

    @torch.inference_mode()
    def run(self, frames: Sequence[Inputs], variant: Variant, confidence: float) -> list[Outputs]:
        variant = self.spec.graph_of(variant)
        graph = self._variants[variant]
        columns = [*zip(*frames, strict=True)][: len(graph.spec.inputs)]
        inputs = [torch.from_numpy(np.stack(images)) for images in columns]
        key = (variant, (inputs[0].shape[2], inputs[0].shape[1]), len(frames))
        # cuDNN would round FP32 convolutions to TF32.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if key not in self._recordings and key[1] in self._steady:
                self._record(key, graph, inputs)
            if key in self._recordings:
                values = self._recordings[key].replay(inputs)
            else:
                values = [value.cpu() for value in graph(*(x.to(self._device) for x in inputs))]
        arrays = (value.numpy() for value in values)
        return [*map(typed, unbatched(dict(zip(graph.spec.outputs, arrays, strict=True))))]

    def tune(self, size: Size, wait: bool) -> None:
        self._steady.add(size)

    def _record(self, key: tuple[Variant, Size, int], graph: Graph, inputs: list[Tensor]) -> None:
        if not self._can_record or len(self._recordings) >= _MAX_RECORDINGS:
            return
        try:
            self._recordings[key] = _Recording(graph, inputs, self._device)
        except RuntimeError as error:
            self._can_record = False
            logging.getLogger(__name__).warning("Going on without CUDA graphs: %s", error)

    def reference(self) -> Tensors:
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
