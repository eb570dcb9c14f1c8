"""The reference backend: the graph itself, on a CPU or a CUDA GPU."""

import copy
import re

import torch

from degman_core.engines.graph import Graph
from degman_core.engines.reference import record_reference
from degman_core.engines.spec import Outputs
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image


def torch_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise DegmanError(f"the device must be auto, cpu, cuda or cuda:N, not '{name}'")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DegmanError(f"the device {name} was asked for, but torch finds no such GPU")
    return device


class TorchEngine:
    def __init__(self, graph: Graph, device: str) -> None:
        self.spec = graph.spec
        self._device = torch_device(device)
        self.description = f"torch on {self._device}"
        graph = graph.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._graphs = {False: graph.plain(), True: graph}

    @torch.inference_mode()
    def run(self, inputs: list[Image], enhanced: bool) -> Outputs:
        outputs = self._graphs[enhanced](
            *(torch.from_numpy(image)[None].to(self._device) for image in inputs)
        )
        return {
            name: value[0].cpu().numpy()
            for name, value in zip(self.spec.outputs, outputs, strict=True)
        }

    def tune(self, inputs: list[Image], enhanced: bool, wait: bool) -> None:
        """Torch runs every shape alike."""

    def reference(self) -> Outputs:
        on_cpu = TorchEngine(copy.deepcopy(self._graphs[True]), "cpu")
        return record_reference(self.spec, on_cpu.run)
