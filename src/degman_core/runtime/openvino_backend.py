"""The CPU backend."""

import io
from collections.abc import Sequence
from pathlib import Path

import openvino

from degman_core.errors import EngineError, StaleEngineError
from degman_core.runtime.compiled import Plan, Runner
from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.spec import GraphSpec, Inputs, Outputs

_TYPES = {"fp32": openvino.Type.f32, "fp16": openvino.Type.f16, "bf16": openvino.Type.bf16}


class OpenVinoBackend:
    description = "OpenVINO on the CPU"
    device = "cpu"
    builds_live = True

    def __init__(self, threads: int = 0) -> None:
        self._threads = threads
        name, self._abilities, own_type = (
            CORE.get_property("CPU", name)
            for name in (
                "FULL_DEVICE_NAME",
                "OPTIMIZATION_CAPABILITIES",
                "INFERENCE_PRECISION_HINT",
            )
        )
        self.identity = f"OpenVINO {openvino.get_version()} {name} {self._abilities}"
        # OpenVINO's own default is the fastest type that this CPU has.
        self.fastest = next((name for name, kind in _TYPES.items() if kind == own_type), "fp32")

    def require(self, precision: str) -> None:
        # OpenVINO would run in FP32 without a word.
        if precision.upper() not in self._abilities:
            raise EngineError(f"this CPU has no {precision.upper()}; leave precision at 'auto'")

    def build(self, onnx: Path, spec: GraphSpec, plan: Plan) -> bytes:
        built = io.BytesIO()
        try:
            model = CORE.read_model(onnx)
            model.reshape(spec.input_shapes(plan.size, 1))
            CORE.compile_model(model, "CPU", self._options(plan)).export_model(built)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot build this graph: {error}") from error
        return built.getvalue()

    def load(self, engine: bytes, spec: GraphSpec, plan: Plan) -> Runner:
        try:
            model = CORE.import_model(io.BytesIO(engine), "CPU", self._options(plan))
        except RuntimeError as error:
            raise StaleEngineError(f"OpenVINO cannot load the engine: {error}") from error
        request, names = model.create_infer_request(), spec.outputs

        def run(frames: Sequence[Inputs]) -> Outputs:
            (inputs,) = frames
            batch = [image[None] for image in inputs]
            values = request.infer(batch, share_inputs=True, share_outputs=True)
            return dict(zip(names, values.values(), strict=True))

        return run

    def _options(self, plan: Plan) -> dict[str, object]:
        # In an INT8 graph, this is the type of what is not quantised.
        kind = _TYPES[self.fastest if plan.precision == "int8" else plan.precision]
        return {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": kind,
            "INFERENCE_NUM_THREADS": self._threads,
            # Processes that each take a few cores would all be pinned to the first ones.
            "ENABLE_CPU_PINNING": not self._threads,
        }
