"""The CPU backend."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import openvino

from degman_core.engines.cache import ExportedGraph
from degman_core.engines.spec import Outputs
from degman_core.frames.frame import Image

Shape = tuple[int, ...]
# Each holds about 60 MB.
_MAX_TUNED = 12


class OpenVinoEngine:
    """Runs any shape on one general engine, and a camera's shape on one compiled for it."""

    def __init__(self, graph: ExportedGraph) -> None:
        self.spec = graph.spec
        self.description = "OpenVINO on the CPU"
        self._graph = graph
        self._core = openvino.Core()
        self._general: dict[bool, Any] = {}
        self._tuned: dict[tuple[bool, Shape], Future[Any]] = {}
        self._compiler = ThreadPoolExecutor(1, "degman-compile")

    def run(self, inputs: list[Image], enhanced: bool) -> Outputs:
        tuned = self._tuned.get((enhanced, inputs[0].shape))
        if tuned is not None and tuned.done() and tuned.exception() is None:
            request = tuned.result()
        else:
            if enhanced not in self._general:
                self._general[enhanced] = self._compile(enhanced, None)
            request = self._general[enhanced]
        values = request.infer(
            [image[None] for image in inputs], share_inputs=True, share_outputs=True
        )
        return {
            name: value[0] for name, value in zip(self.spec.outputs, values.values(), strict=True)
        }

    def tune(self, inputs: list[Image], enhanced: bool, wait: bool) -> None:
        key = (enhanced, inputs[0].shape)
        if key not in self._tuned and len(self._tuned) < _MAX_TUNED:
            self._tuned[key] = self._compiler.submit(self._compile, *key)
        if wait and key in self._tuned:
            self._tuned[key].result()

    def reference(self) -> Outputs:
        return self._graph.reference()

    def _compile(self, enhanced: bool, shape: Shape | None) -> Any:
        model = self._core.read_model(self._graph.onnx(enhanced))
        if shape is not None:
            model.reshape({"letterboxed": [1, *shape]})
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        return self._core.compile_model(model, "CPU", options).create_infer_request()
