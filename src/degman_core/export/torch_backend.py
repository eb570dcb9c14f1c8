"""The graph itself: the FP32 reference on a CPU, and the GPU path where TensorRT is absent."""

import copy
import logging
from collections.abc import Sequence

import numpy as np
import torch

from degman_core.export.cuda_graphs import Recording, Streams
from degman_core.export.graph import Graph
from degman_core.models.tensors import torch_device
from degman_core.runtime.accuracy import record_reference
from degman_core.runtime.spec import Inputs, Outputs, Size, Tensors, Variant, typed, unbatched

# Each holds its own activations on the GPU.
_MAX_RECORDINGS = 32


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
        self._recordings: dict[tuple[Variant, Size, int], Recording] = {}
        # RT-DETR copies from the host in mid-run, which a CUDA graph cannot hold.
        can_record = self._device.type == "cuda" and self.spec.head != "queries"
        self._streams = Streams(self._device) if can_record else None
        self._reference: Tensors | None = None

    @torch.inference_mode()
    def run(self, frames: Sequence[Inputs], variant: Variant, confidence: float) -> list[Outputs]:
        variant, (height, width) = self.spec.graph_of(variant), frames[0][0].shape[:2]
        recording = self._recordings.get((variant, (width, height), len(frames)))
        outputs = recording.replay(frames) if recording else self._run_anew(frames, variant)
        return [*map(typed, unbatched(outputs))]

    def tune(self, size: Size, wait: bool) -> None:
        """Without `wait`, each variant and number of frames is recorded when it first comes."""
        self._steady.add(size)
        if wait and self._streams:
            blank = self.spec.prepare(np.zeros((*size[::-1], 3), np.uint8), max(size)).inputs
            for variant in self._variants:
                self.run([blank] * self.batch, variant, 1.0)

    def reference(self) -> Tensors:
        if self._reference is None:
            self._reference = record_reference(TorchEngine(copy.deepcopy(self._fp32), "cpu"))
        return self._reference

    def _run_anew(self, frames: Sequence[Inputs], variant: Variant) -> Tensors:
        graph = self._variants[variant]
        columns = [*zip(*frames, strict=True)][: len(graph.spec.inputs)]
        inputs = [torch.from_numpy(np.stack(images)) for images in columns]
        size = (inputs[0].shape[2], inputs[0].shape[1])
        # cuDNN would round FP32 convolutions to TF32.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if self._streams and size in self._steady and len(self._recordings) < _MAX_RECORDINGS:
                try:
                    recording = Recording(graph, inputs, self._streams)
                except RuntimeError as error:
                    self._streams = None
                    logging.getLogger(__name__).warning("Going on without CUDA graphs: %s", error)
                else:
                    self._recordings[variant, size, len(frames)] = recording
                    return recording.replay(frames)
            values = graph(*(tensor.to(self._device) for tensor in inputs))
        arrays = (value.cpu().numpy() for value in values)
        return dict(zip(graph.spec.outputs, arrays, strict=True))
