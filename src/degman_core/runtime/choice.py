"""Which backend runs the graph, and in which precision."""

import ctypes
import importlib.util
import logging
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from degman_core.config import EngineSettings
from degman_core.errors import DegmanError, EngineError, InferenceError
from degman_core.export.int8_frames import held_out_pictures
from degman_core.models.locate import NEEDS_A_BUNDLE
from degman_core.runtime import bundle
from degman_core.runtime.accuracy import self_test, usual_size
from degman_core.runtime.compiled import AccuracyCheck, Backend, CompiledEngine
from degman_core.runtime.graph_cache import ExportedGraph, exported_graph, quantised_graph
from degman_core.runtime.spec import Engine, ModelFiles

logger = logging.getLogger(__name__)


class Load(NamedTuple):
    """What an engine is to be fast for."""

    # On a GPU, the frames of this many cameras share a pass.
    cameras: int = 1
    # On a CPU, this many frames run side by side, each on its share of the cores.
    streams: int = 1


ONE_CAMERA = Load()


def open_engine(files: ModelFiles, settings: EngineSettings, load: Load = ONE_CAMERA) -> Engine:
    """The fastest engine that the settings allow and that passes its checks."""
    if settings.precision == "int8" and not files.bundle:
        _int8_data(settings)
    failures: dict[str, DegmanError] = {}
    for attempt in _attempts(files, settings, load):
        try:
            engine = attempt()
        except (EngineError, InferenceError) as error:
            failures[str(error)] = error
        else:
            for failure in failures:
                logger.warning("%s. The next fastest is taken.", failure)
            return engine
    if failures:
        raise EngineError("; and then ".join(failures)) from [*failures.values()][-1]
    raise EngineError(
        f"no backend here runs {settings.precision} on {settings.device}; on a GPU, INT8 and "
        "bundles need TensorRT"
    )


def graph_for(files: ModelFiles, settings: EngineSettings, on_cpu: bool) -> ExportedGraph:
    """The ONNX that OpenVINO builds from, or else the portable one that TensorRT does."""
    # OpenVINO lowers a float precision by itself.
    unlowered = settings.precision == "auto" or (on_cpu and settings.precision != "int8")
    precision = "fp32" if unlowered else settings.precision
    if files.bundle:
        return bundle.graph_in(files.bundle, precision, on_cpu)
    if precision == "int8" and files.detector is None:
        raise DegmanError("int8 needs a detector: the monitor is never quantised")
    _require_torch()
    if precision == "int8":
        return quantised_graph(files, _int8_data(settings), for_tensorrt=not on_cpu)
    return exported_graph(files, precision, on_cpu)


def _attempts(
    files: ModelFiles, settings: EngineSettings, load: Load
) -> Iterator[Callable[[], Engine]]:
    if files.bundle and settings.backend == "torch":
        raise DegmanError("the torch backend needs the detector's .pt file, not a bundle")
    for backend in _backends(settings, bool(files.bundle)):
        precisions: list[str] = [settings.precision]
        if settings.precision == "auto":
            precisions = [*dict.fromkeys([_fastest_float(backend, settings.device), "fp32"])]
        for precision in precisions:
            chosen = settings.model_copy(update={"backend": backend, "precision": precision})
            if backend == "torch":
                yield partial(_open_torch, files, chosen, load)
            else:
                yield partial(_open_compiled, files, chosen, load, len(precisions) == 1)


def _backends(settings: EngineSettings, bundled: bool) -> Iterator[str]:
    if settings.backend == "tensorrt":
        # If it is missing, there is no use in trying one precision after another.
        _tensorrt(settings)
    if settings.backend != "auto":
        yield settings.backend
        return
    wants_gpu = settings.device.startswith("cuda")
    if wants_gpu or (settings.device == "auto" and _has_nvidia_driver()):
        if _has_tensorrt():
            yield "tensorrt"
        if settings.precision != "int8" and not bundled and (wants_gpu or _torch_has_cuda()):
            yield "torch"
    if not wants_gpu:
        yield "openvino"


def _fastest_float(backend: str, device: str) -> str:
    if backend == "openvino":
        from degman_core.runtime.openvino_backend import OpenVinoBackend

        return OpenVinoBackend().fastest
    return "fp16" if backend == "tensorrt" or (device != "cpu" and _torch_has_cuda()) else "fp32"


def _open_torch(files: ModelFiles, settings: EngineSettings, load: Load) -> Engine:
    _require_torch()
    from degman_core.export.graph import assemble
    from degman_core.export.torch_backend import TorchEngine

    if settings.precision == "int8":
        raise EngineError("the torch backend has no INT8; OpenVINO and TensorRT do")
    graph = assemble(files)
    try:
        engine = TorchEngine(graph, settings.device, settings.precision, load.cameras)
        if not engine.is_the_reference:
            # So that a CUDA graph is first recorded, and checked, before any camera waits for it.
            engine.tune(usual_size(engine.spec), wait=True)
            self_test(engine)
    except RuntimeError as error:
        raise EngineError(f"torch cannot run the graph in {settings.precision}: {error}") from error
    return engine


def _open_compiled(
    files: ModelFiles, settings: EngineSettings, load: Load, retry_refused: bool
) -> CompiledEngine:
    on_cpu = settings.backend == "openvino"
    backend = _openvino(settings, load.streams) if on_cpu else _tensorrt(settings)
    graph, pictures = graph_for(files, settings, on_cpu), None
    if settings.precision == "int8" and settings.int8_data:
        pictures = cache(partial(held_out_pictures, _int8_data(settings), graph.spec.size))
    fp32 = EngineSettings(backend="openvino", precision="fp32", threads=settings.threads)
    check = AccuracyCheck(partial(_open_compiled, files, fp32, ONE_CAMERA, True), pictures)
    # A CPU is as busy with one frame as with several, and the first would only wait.
    batch = 1 if on_cpu else load.cameras
    engine = CompiledEngine(graph, backend, settings.precision, batch, check)
    engine.build(None, retry_refused)
    return engine


def _openvino(settings: EngineSettings, streams: int) -> Backend:
    from degman_core.runtime.openvino_backend import OpenVinoBackend

    if settings.device.startswith("cuda"):
        raise DegmanError(f"the OpenVINO backend runs on the CPU, not on {settings.device}")
    backend = OpenVinoBackend(settings.threads, streams)
    backend.require(settings.precision)
    return backend


def _tensorrt(settings: EngineSettings) -> Backend:
    if settings.device == "cpu":
        raise DegmanError("the TensorRT backend runs on a CUDA GPU, not on the CPU")
    try:
        from degman_core.runtime.tensorrt_backend import TensorRtBackend
    except ImportError as error:
        raise EngineError(
            f"the TensorRT backend cannot load ({error}). Run pip install '.[tensorrt]' in "
            "degman's folder; on a Jetson, follow docs/engines.md"
        ) from error
    return TensorRtBackend(int(settings.device.partition(":")[2] or 0))


def _int8_data(settings: EngineSettings) -> Path:
    if not settings.int8_data:
        raise DegmanError("precision int8 needs int8_data: footage from the camera, of any kind")
    if not (path := Path(settings.int8_data).expanduser()).exists():
        raise DegmanError(f"int8_data {path} does not exist")
    return path


def _has_nvidia_driver() -> bool:
    # Importing torch or TensorRT takes seconds, so they are asked only where this is true.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _require_torch() -> None:
    if not _installed("torch", "ultralytics"):
        raise DegmanError(NEEDS_A_BUNDLE)


def _has_tensorrt() -> bool:
    return _installed("tensorrt", "pycuda")


def _installed(*libraries: str) -> bool:
    return all(map(importlib.util.find_spec, libraries))


def _torch_has_cuda() -> bool:
    if not _installed("torch"):
        return False
    import torch

    return torch.cuda.is_available()
