"""The CPU backend."""

import io
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray

from degman_core.errors import EngineError, StaleEngineError
from degman_core.runtime.compiled import Blobs, Plan, Runner
from degman_core.runtime.graph_cache import ExportedGraph
from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.openvino_stages import ROWS, cut_stages
from degman_core.runtime.sparse import Level, sparse_boxes
from degman_core.runtime.spec import GraphSpec, Inputs, Outputs, Variant, typed

_TYPES = {"fp32": openvino.Type.f32, "fp16": openvino.Type.f16, "bf16": openvino.Type.bf16}
# Goes up when `cut_stages` gives other stages.
_STAGES = 4


class OpenVinoBackend:
    description = "OpenVINO on the CPU"
    device = "cpu"
    builds_live = staged = True

    def __init__(self, threads: int = 0, streams: int = 1) -> None:
        self._threads, self.streams = threads, streams
        name, self._abilities, own_type = (
            CORE.get_property("CPU", name)
            for name in (
                "FULL_DEVICE_NAME",
                "OPTIMIZATION_CAPABILITIES",
                "INFERENCE_PRECISION_HINT",
            )
        )
        self.identity = f"OpenVINO {openvino.get_version()} {name} {self._abilities} {_STAGES}"
        # OpenVINO's own default is the fastest type that this CPU has.
        self.fastest = next((name for name, kind in _TYPES.items() if kind == own_type), "fp32")

    def require(self, precision: str) -> None:
        # OpenVINO would run in FP32 without a word.
        if precision.upper() not in self._abilities:
            raise EngineError(f"this CPU has no {precision.upper()}; leave precision at 'auto'")

    def build(self, graph: ExportedGraph, plan: Plan) -> Blobs:
        blobs = {}
        try:
            for name, stage in cut_stages(graph, plan.size, self._type(plan)).items():
                built = io.BytesIO()
                CORE.compile_model(stage, "CPU", self._options(plan)).export_model(built)
                blobs[name] = built.getvalue()
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot build this graph: {error}") from error
        return blobs

    def load(self, blobs: Blobs, spec: GraphSpec, plan: Plan) -> Runner:
        try:
            stages = {
                name: CORE.import_model(io.BytesIO(blob), "CPU", self._options(plan))
                for name, blob in blobs.items()
            }
        except RuntimeError as error:
            raise StaleEngineError(f"OpenVINO cannot load the engine: {error}") from error
        return _StagedRunner(stages, spec, self._type(plan) == openvino.Type.bf16).run

    def _type(self, plan: Plan) -> Any:
        """In an INT8 graph, this is the type of what is not quantised."""
        return _TYPES[self.fastest if plan.precision == "int8" else plan.precision]

    def _options(self, plan: Plan) -> dict[str, object]:
        return {
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": str(self.streams),
            "INFERENCE_PRECISION_HINT": self._type(plan),
            "INFERENCE_NUM_THREADS": self._threads,
            # Processes or streams that each take a few cores would all be pinned to the first ones.
            "ENABLE_CPU_PINNING": not self._threads and self.streams == 1,
        }


class _Stage:
    def __init__(self, model: Any) -> None:
        self._request = model.create_infer_request()
        self._inputs = [port.any_name for port in model.inputs]
        self._outputs = [next(iter(port.names), "") for port in model.outputs]
        self._is_static = all(port.partial_shape.is_static for port in model.outputs)
        self._given: dict[str, Any] = {}
        self._results: dict[str, Any] = {}

    def __call__(self, tensors: dict[str, Any]) -> dict[str, Any]:
        # A static stage keeps its buffers from frame to frame, so they are handed over once.
        for index, name in enumerate(self._inputs):
            if tensors[name] is not self._given.get(name):
                self._request.set_input_tensor(index, tensors[name])
                self._given[name] = tensors[name]
        self._request.infer(share_outputs=True)
        if not (self._is_static and self._results):
            self._results = dict(zip(self._outputs, self._request.output_tensors, strict=True))
        return self._results


class _BoxBranch:
    """A stage of fixed shapes takes half the time. A crowd, which it cannot hold, has another."""

    def __init__(self, usual: Any, crowd: Any) -> None:
        self._usual, self._crowd = _Stage(usual), _Stage(crowd)
        self._rows = [np.zeros(usual.input(name).shape, np.int32) for name in ROWS]
        self._tensors = dict(zip(ROWS, map(_shared, self._rows), strict=True))

    def __call__(self, features: Any, *rows: NDArray[Any]) -> NDArray[Any]:
        if all(len(given) <= len(room) for given, room in zip(rows, self._rows, strict=True)):
            stage, tensors = self._usual, self._tensors
            # What follows them is left over from other frames, and its results are dropped.
            for given, room in zip(rows, self._rows, strict=True):
                room[: len(given)] = given
        else:
            stage, tensors = self._crowd, dict(zip(ROWS, map(_shared, rows), strict=True))
        (bins,) = stage(tensors | {"features": features}).values()
        return bins.data[: len(rows[-1])]


class _StagedRunner(threading.local):
    """Each thread has requests, and so buffers, of its own."""

    def __init__(self, models: dict[str, Any], spec: GraphSpec, is_bf16: bool) -> None:
        self._stages = {name: _Stage(models[name]) for name in models if name.isalpha()}
        self._branches = {
            stride: _BoxBranch(models[f"boxes{stride}"], models[f"crowd{stride}"])
            for stride in (spec.strides if spec.sparse else ())
        }
        self._spec, self._is_bf16 = spec, is_bf16
        self._scores = spec.of(Variant.MONITOR).outputs
        # The inputs of the last pass and its tensors, if it stopped after the monitor.
        self._begun: tuple[Inputs | None, dict[str, Any]] = (None, {})

    def run(self, frames: Sequence[Inputs], variant: Variant, confidence: float) -> list[Outputs]:
        (inputs,), (begun, tensors) = frames, self._begun
        self._begun, outputs = (None, {}), {}
        if inputs is not begun or variant == Variant.MONITOR:
            pairs = zip(self._spec.inputs, inputs, strict=False)
            tensors = {name: _shared(image[None]) for name, image in pairs}
            first = "stem" if variant == Variant.DETECTOR else "monitor"
            tensors |= self._stages[first](self._fed(tensors)) if first in self._stages else {}
            outputs = {name: tensors[name].data[0] for name in self._scores if name in tensors}
        if variant == Variant.MONITOR:
            self._begun = (inputs, tensors)
        elif "detector" in self._stages:
            outputs |= self._detect(tensors, variant == Variant.ENHANCED, confidence)
        return [typed(outputs)]

    def _fed(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Where only scores are wanted, a detector that stretches its input gets a blank one."""
        if len(tensors) < len(self._spec.inputs):
            side = self._spec.size
            tensors["stretched"] = _shared(np.zeros((1, side, side, 3), np.uint8))
        return tensors

    def _detect(self, tensors: dict[str, Any], enhanced: bool, least: float) -> dict[str, Any]:
        if enhanced:
            repaired = self._stages["enhancer"](tensors)
            tensors |= {name.replace("repaired", "layer"): map for name, map in repaired.items()}
        found, logit_penalty = (
            self._stages["detector"](tensors),
            self._spec.logit_penalty * enhanced,
        )
        if not self._spec.sparse:
            arrays = {name: tensor.data[0] for name, tensor in found.items()}
            confidence, odds = arrays["confidence"], np.float32(np.exp(logit_penalty))
            return arrays | {"confidence": confidence / (confidence + (1 - confidence) * odds)}
        levels = []
        for stride, branch in self._branches.items():
            rows = found[f"logits{stride}"].data[0]
            logits = rows.reshape(len(rows), -1, len(self._spec.names))
            logits = logits.view(np.uint16) if self._is_bf16 else logits
            levels.append(Level(logits, partial(branch, found[f"features{stride}"])))
        return sparse_boxes(levels, least, logit_penalty)


def _shared(array: NDArray[Any]) -> Any:
    return openvino.Tensor(array, shared_memory=True)
