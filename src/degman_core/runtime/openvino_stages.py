"""Cutting the graph after the detector's stem, so that the monitor can choose what runs next.

    monitor    pictures -> scores, and the stem's layers
    stem       pictures -> the stem's layers, for a repaired picture
    enhancer   pictures and layers -> repaired layers
    detector   layers -> boxes, or for a sparse graph the head's maps
    boxes8 ... a level's features, and up to some places -> the box branch there
    crowd8 ... the same for any number of places

Maps pass between stages as batch x rows x (columns x channels), and in the engine's own type. In
that form alone OpenVINO hands them over without a copy.
"""

from functools import partial
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from degman_core.runtime.graph_cache import BOX_BRANCH, ExportedGraph
from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.spec import Size, Tensors, Variant

# The box branch's inputs that say which rows each of its 3x3 convolutions reads.
ROWS = ("first", "second")
# For each of those convolutions. They hold about five in six frames of city traffic.
_USUAL_PLACES, _USUAL_COARSE_PLACES = (128, 48), (64, 24)
_FLOAT = openvino.Type.f32
_MAPS = ("layer", "repaired", "features", "logits")


def cut_stages(graph: ExportedGraph, size: Size | None, kind: Any) -> dict[str, Any]:
    spec, scores = graph.spec, graph.spec.of(Variant.MONITOR).outputs

    def cut(variant: Variant, given: list[str], wanted: list[str]) -> Any:
        model = CORE.read_model(graph.onnx(variant))
        model.reshape(spec.input_shapes(size, 1))
        return _between(model, given, wanted, kind, variant == Variant.ENHANCED)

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
        branch = partial(_box_branch, graph.tensors(BOX_BRANCH), stride, shape, kind)
        stages[f"boxes{stride}"] = branch(_USUAL_PLACES if stride < 32 else _USUAL_COARSE_PLACES)
        stages[f"crowd{stride}"] = branch((-1, -1))
    return stages


def _between(model: Any, given: list[str], wanted: list[str], kind: Any, pools: bool) -> Any:
    """`pools` says that the stage itself, and not only the monitor, may pool what it is given."""
    ports = {
        name: model.output(name).node.input_value(0) for name in dict.fromkeys([*given, *wanted])
    }
    parameters = model.get_parameters()
    for name in given:
        parameter = _input(name, _rows_shape(ports[name]), kind)
        shape = np.array([0, 0, -1, ports[name].partial_shape[1].get_length()])
        places = ops.reshape(ops.convert(parameter, _FLOAT), shape, True)
        handed = ops.transpose(places, np.array([0, 3, 1, 2])).output(0)
        consumers = ports[name].get_target_inputs()
        if pools and any(user.get_node().get_type_name() == "AvgPool" for user in consumers):
            handed = _channels_last(handed)
        for consumer in consumers:
            consumer.replace_source_output(handed)
        parameters.append(parameter)
    results = []
    for name in wanted:
        port = _channels_last(ports[name]) if name.startswith("repaired") else ports[name]
        if name.startswith(_MAPS):
            places = ops.transpose(port, np.array([0, 2, 3, 1]))
            port = ops.convert(ops.reshape(places, np.array([0, 0, -1]), True), kind).output(0)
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


def _channels_last(port: Any) -> Any:
    """An identity convolution. Without one OpenVINO reorders a map at the edge of a stage."""
    ones = np.ones((port.partial_shape[1].get_length(), 1, 1, 1, 1), np.float32)
    return ops.group_convolution(port, ones, [1, 1], [0, 0], [0, 0], [1, 1]).output(0)


def _rows_shape(port: Any) -> Any:
    batch, channels, rows, columns = port.partial_shape
    length = columns.get_length() * channels.get_length() if columns.is_static else -1
    return openvino.PartialShape([batch, rows, length])


def _input(name: str, shape: Any, kind: Any) -> Any:
    parameter = ops.parameter(shape, kind, name)
    parameter.output(0).get_tensor().set_names({name})
    return parameter


def _box_branch(weights: Tensors, stride: int, shape: Any, kind: Any, places: Size) -> Any:
    kernels = [weights[f"{stride}/{step}/kernel"] for step in range(3)]

    def layer(step: int, values: Any) -> Any:
        values = ops.reshape(values, np.array([-1, len(kernels[step])]), False)
        product = ops.matmul(values, np.ascontiguousarray(kernels[step].T), False, True)
        return ops.add(product, weights[f"{stride}/{step}/bias"][None])

    features = _input("features", shape, kind)
    sources = [
        _input(name, [count, 9], openvino.Type.i32)
        for name, count in zip(ROWS, places, strict=True)
    ]
    values = ops.reshape(features, np.array([-1, len(kernels[0]) // 9]), False)
    for step, rows in enumerate(sources):
        # It gives zeros for a row that is out of range, as a convolution's padding does.
        values = ops.swish(layer(step, ops.convert(ops.gather(values, rows, 0), _FLOAT)))
    return openvino.Model([layer(2, values)], [features, *sources])
