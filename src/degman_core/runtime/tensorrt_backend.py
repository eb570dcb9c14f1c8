"""Building TensorRT engines, from 10.3 through 11."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorrt as trt

from degman_core.errors import EngineError
from degman_core.runtime import accuracy, cache
from degman_core.runtime.compiled import Blobs, Plan, Runner
from degman_core.runtime.graph_cache import ExportedGraph
from degman_core.runtime.spec import GraphSpec, Inputs, Outputs, Variant, typed, unbatched
from degman_core.runtime.tensorrt_runtime import TensorRtRunner, open_gpu
from degman_core.storage import atomic_write, digest

logger = logging.getLogger(__name__)

_OLDEST = (10, 3)
# From here on a network takes its types from the graph. Before, builder flags allow them.
_STRONGLY_TYPED_FROM, _ONLY_STRONGLY_TYPED_FROM = (10, 12), (11, 0)
_FLAGS = {"fp16": ("FP16",), "bf16": ("BF16",), "int8": ("INT8", "FP16")}
_ARITHMETIC = (
    "ACTIVATION",
    "CONVOLUTION",
    "ELEMENTWISE",
    "MATRIX_MULTIPLY",
    "NORMALIZATION",
    "POOLING",
    "REDUCE",
    "RESIZE",
    "SCALE",
    "SOFTMAX",
    "UNARY",
)
# The default is all of the GPU's memory, which a Jetson shares with everything else.
_WORKSPACE_BYTES = 2 << 30


class _Log(trt.ILogger):
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.last_error = ""

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
            self.last_error = message
            logger.error("TensorRT: %s", message)
        else:
            logger.debug("TensorRT: %s", message)


# TensorRT keeps the first logger that it is given for the life of the process.
_LOG = _Log()


class TensorRtBackend:
    builds_live, staged, streams = False, False, 1

    def __init__(self, device: int) -> None:
        self._version = tuple(map(int, re.findall(r"\d+", trt.__version__)[:2]))
        if self._version < _OLDEST:
            raise EngineError(
                f"TensorRT {trt.__version__} is too old: 10.3 (JetPack 6.1) or later is needed"
            )
        self.device, self._gpu = f"cuda:{device}", open_gpu(device)
        try:
            with self._gpu.current():
                trt.Runtime(_LOG)
        except TypeError as error:  # How the bindings report a null pointer.
            raise EngineError(
                f"TensorRT {trt.__version__} cannot start; is it for a later CUDA than the "
                f"driver's? {_LOG.last_error}"
            ) from error
        self.description = f"TensorRT {trt.__version__} on {self._gpu.name}"
        self.identity = f"{self.description} {self._gpu.compute_capability}"

    def build(self, graph: ExportedGraph, plan: Plan) -> Blobs:
        logger.info("TensorRT takes minutes for this, and up to 20 on a Jetson")
        return {
            str(variant): self._build_variant(graph.onnx(variant), graph.spec.of(variant), plan)
            for variant in graph.variants
        }

    def load(self, blobs: Blobs, spec: GraphSpec, plan: Plan) -> Runner:
        runners = {
            variant: TensorRtRunner(self._gpu, _LOG, blobs[variant], spec.of(variant), plan)
            for variant in spec.variants
        }

        def run(frames: Sequence[Inputs], variant: Variant, _: float) -> list[Outputs]:
            return [*map(typed, unbatched(runners[spec.graph_of(variant)](frames)))]

        return run

    def _build_variant(self, onnx: Path, spec: GraphSpec, plan: Plan) -> bytes:
        with self._gpu.current():
            if self._version >= _STRONGLY_TYPED_FROM:
                try:
                    return self._build(onnx, spec, plan, strongly_typed=True)
                except EngineError as error:
                    if self._version >= _ONLY_STRONGLY_TYPED_FROM:
                        raise
                    logger.warning("%s. Trying with builder flags instead.", error)
            return self._build(onnx, spec, plan, strongly_typed=False)

    def _build(self, onnx: Path, spec: GraphSpec, plan: Plan, strongly_typed: bool) -> bytes:
        try:
            builder = trt.Builder(_LOG)
        except TypeError as error:  # How the bindings report a null pointer.
            raise EngineError(f"TensorRT cannot start its builder: {_LOG.last_error}") from error
        config = builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
        if plan.precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
        strong = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = builder.create_network(strong if strongly_typed else 0)
        parser = trt.OnnxParser(network, _LOG)
        if not parser.parse(onnx.read_bytes()):
            errors = [parser.get_error(index).desc() for index in range(parser.num_errors)]
            raise EngineError(f"TensorRT cannot read the graph: {'; '.join(errors[:3])}")
        if not strongly_typed and plan.precision != "fp32":
            _allow_precision(network, config, plan.precision)
        config.add_optimization_profile(_profile(builder, spec, plan))
        timings = self._attach_timings(config)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise EngineError(f"TensorRT cannot build the engine: {_LOG.last_error}")
        self._keep_timings(bytes(timings.serialize()))
        return bytes(engine)

    @property
    def _timings_file(self) -> Path:
        return cache.entry_folder("timings", self.identity)

    def _attach_timings(self, config: Any) -> Any:
        """Kernel timings from earlier builds on this device spare most of a build's time."""
        stored = self._timings_file.read_bytes() if self._timings_file.is_file() else b""
        checksum, _, data = stored.partition(b"\n")
        for known in (data if checksum == digest(data).encode() else b"", b""):
            timings = config.create_timing_cache(known)
            if timings is not None and config.set_timing_cache(timings, False):
                return timings
        raise EngineError(f"TensorRT cannot start a timing cache: {_LOG.last_error}")

    def _keep_timings(self, data: bytes) -> None:
        # A read-only cache must not cost the engine that was just built.
        with suppress(OSError), atomic_write(self._timings_file) as scratch:
            scratch.write_bytes(digest(data).encode() + b"\n" + data)


def _allow_precision(network: Any, config: Any, precision: str) -> None:
    """The flags would let every layer run in that precision, so the graph's FP32 ones are held."""
    for flag in (*_FLAGS[precision], "PREFER_PRECISION_CONSTRAINTS"):
        config.set_flag(getattr(trt.BuilderFlag, flag))
    arithmetic = [getattr(trt.LayerType, name) for name in _ARITHMETIC]
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type in arithmetic and layer.get_output(0).dtype == trt.float32:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


def _profile(builder: Any, spec: GraphSpec, plan: Plan) -> Any:
    """Any number of frames up to the batch; the kernels are chosen for a full one."""
    least = spec.input_shapes(plan.size or (spec.stride, spec.stride), 1)
    usual = spec.input_shapes(plan.size or accuracy.usual_size(spec), plan.batch)
    most = spec.input_shapes(plan.size or (spec.size, spec.size), plan.batch)
    profile = builder.create_optimization_profile()
    for name in spec.inputs:
        profile.set_shape(name, least[name], usual[name], most[name])
    return profile
