"""Exporting the fused graph, and the backends that run it."""

import ctypes

from degman_core.engines.spec import Engine, Parts
from degman_core.errors import DegmanError


def open_engine(parts: Parts, backend: str = "auto", device: str = "auto") -> Engine:
    if backend == "auto":
        backend = (
            "torch"
            if device.startswith("cuda") or (device == "auto" and _has_cuda())
            else "openvino"
        )
    if backend == "torch":
        from degman_core.engines.graph import assemble
        from degman_core.engines.torch_backend import TorchEngine

        return TorchEngine(assemble(parts), device)
    if device.startswith("cuda"):
        raise DegmanError(f"the OpenVINO backend runs on the CPU, not on {device}")
    from degman_core.engines.cache import exported_graph
    from degman_core.engines.openvino_backend import OpenVinoEngine

    return OpenVinoEngine(exported_graph(parts))


def _has_cuda() -> bool:
    # Importing torch takes seconds, so ask it only where NVIDIA's driver is installed.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
