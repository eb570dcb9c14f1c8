"""Cutting the graph after the detector's stem, so that the monitor can choose what runs next.

    monitor    pictures -> scores, and the stem's layers
    stem       pictures -> the stem's layers, for a repaired picture
    enhancer   pictures and layers -> repaired layers
    detector   layers -> boxes, or for a sparse graph the head's maps
    boxes8 ... a level's features, and places -> the box branch there

Maps pass between stages channels-last and in the engine's own type, which costs no copy.
"""

from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from degman_core.runtime.graph_cache import BOX_BRANCH, ExportedGraph
from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.spec import Size, Tensors, Variant

_FLOAT = openvino.Type.f32
_MAPS = ("layer", "repaired", "features", "logits")


def cut_stages(graph: ExportedGraph, size: Size | None, kind: Any) -> dict[str, Any]:
    spec, scores = graph.spec, graph.spec.of(Variant.MONITOR).outputs

    def cut(variant: Variant, given: list[str], wanted: list[str]) -> Any:
        model = CORE.read_model(graph.onnx(variant))
        model.reshape(spec.input_shapes(size, 1))
        return _between(model, given, wanted, kind)

    def read_by(*names: str) -> list[str]:
        inputs = {port.any_name for name in {*names} & {*stages} for port in stages[name].inputs}
        return [layer for layer in spec.layers() if layer in inputs]

    stages: dict[str, Any] = {}
    if spec.head is not None:
        stages["detector"] = cut(Variant.PLAIN, spec.layers(), spec.outputs[len(scores) :])
    if spec.enhancer:
        repaired = [name.replace("layer", "repaired") for name in read_by("detector")]
        stages["enhancer"] = cut(Variant.ENHANCED, spec.layers(), repaired)
    if read_by("detector"):
        stages["stem"] = cut(Variant.PLAIN, [], read_by("detector"))
    if wanted := scores + read_by("detector", "enhancer"):
        stages["monitor"] = cut(Variant.PLAIN, [], wanted)
    for stride in spec.strides if spec.sparse else ():
        shape = stages["detector"].output(f"features{stride}").partial_shape
        stages[f"boxes{stride}"] = _box_branch(graph.tensors(BOX_BRANCH), stride, shape, kind)
    return stages


def _between(model: Any, given: list[str], wanted: list[str], kind: Any) -> Any:
    ports = {
        name: model.output(name).node.input_value(0) for name in dict.fromkeys([*given, *wanted])
    }
    parameters = model.get_parameters()
    for name in given:
        batch, channels, *sides = ports[name].partial_shape
        parameter = _input(name, openvino.PartialShape([batch, *sides, channels]), kind)
        handed = ops.transpose(ops.convert(parameter, _FLOAT), np.array([0, 3, 1, 2])).output(0)
        for consumer in ports[name].get_target_inputs():
            consumer.replace_source_output(handed)
        parameters.append(parameter)
    results = []
    for name in wanted:
        port = ports[name]
        if name.startswith(_MAPS):
            port = ops.convert(ops.transpose(port, np.array([0, 2, 3, 1])), kind).output(0)
        results.append(ops.result(port))
    reached = {
        port.node.name
        for node in openvino.Model(results, parameters).get_ops()
        for port in node.input_values()
    }
    stage = openvino.Model(results, [p for p in parameters if p.name in reached])
    for port, name in zip(stage.outputs, wanted, strict=True):
        port.get_tensor().set_names({name})
    return stage


def _input(name: str, shape: Any, kind: Any) -> Any:
    parameter = ops.parameter(shape, kind, name)
    parameter.output(0).get_tensor().set_names({name})
    return parameter


def _box_branch(weights: Tensors, stride: int, shape: Any, kind: Any) -> Any:
    def layer(step: int, values: Any) -> Any:
        kernel, bias = (weights[f"{stride}/{step}/{name}"] for name in ("kernel", "bias"))
        product = ops.matmul(values, np.ascontiguousarray(kernel.T), False, True)
        return ops.add(product, bias[None])

    features = _input("features", shape, kind)
    sources = [_input(name, [-1, 9], openvino.Type.i32) for name in ("first", "second")]
    values = ops.reshape(features, np.array([-1, shape[3].get_length()]), False)
    for step, rows in enumerate(sources):
        inside = ops.unsqueeze(ops.convert(ops.greater_equal(rows, np.int32(0)), _FLOAT), 2)
        patches = ops.multiply(ops.convert(ops.gather(values, rows, 0), _FLOAT), inside)
        width = len(weights[f"{stride}/{step}/kernel"])
        values = ops.swish(layer(step, ops.reshape(patches, np.array([-1, width]), False)))
    return openvino.Model([layer(2, values)], [features, *sources])
