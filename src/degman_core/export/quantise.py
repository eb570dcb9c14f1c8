"""INT8 graphs: quantise and dequantise nodes on the inputs of the detector's convolutions.

Whatever the monitor reads stays in floating point, as 8 bits erase the faint texture that tells
fog from sky. General quantisers move their nodes upstream into it, hence this placement.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.spec import Tensors

# The first opset whose scales can be in half precision.
_HALF_SCALES_OPSET = 19
# The least normal FP16 number.
_LEAST_SCALE = 2.0**-14


class Activity(NamedTuple):
    """What a convolution's input holds in a typical frame."""

    low: float
    high: float
    channel_means: NDArray[Any]


def measure(model: onnx.ModelProto, feeds: Iterable[Tensors]) -> dict[str, Activity]:
    """For each convolution of an FP32 graph that is to be quantised, by name."""
    convolutions = _quantisable(model)
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    for node in convolutions:
        for operation, axes in (("Min", [0, 1, 2, 3]), ("Max", [0, 1, 2, 3]), ("Mean", [0, 2, 3])):
            name = f"{node.name}/{operation}"
            probe.graph.node.append(
                helper.make_node(
                    f"Reduce{operation}", node.input[:1], [name], axes=axes, keepdims=0
                )
            )
            probe.graph.output.append(
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            )
    run = CORE.compile_model(
        CORE.read_model(probe.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    # The mean of each frame's extremes, so that one outlier does not coarsen every frame.
    columns = zip(*(run(feed).to_tuple() for feed in feeds), strict=True)
    means = [np.mean(column, 0) for column in columns]
    return {
        node.name: Activity(float(low), float(high), channel_means)
        for node, low, high, channel_means in zip(
            convolutions, means[::3], means[1::3], means[2::3], strict=True
        )
    }


def quantise(
    model: onnx.ModelProto, activity: dict[str, Activity], for_tensorrt: bool
) -> onnx.ModelProto:
    """TensorRT needs signed, symmetric activations, and OpenVINO unsigned ones."""
    if for_tensorrt:
        model = onnx.version_converter.convert_version(model, _HALF_SCALES_OPSET)
    graph = model.graph
    constants = _constants(graph)
    added: dict[str, NDArray[Any]] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.name in activity:
            nodes += _quantise_convolution(
                node, activity[node.name], constants, added, for_tensorrt
            )
        nodes.append(node)
        if not for_tensorrt and node.op_type == "Cast" and node.input[0] == "letterboxed":
            # Changes no pixel. OpenVINO would take them for quantised, and transpose them twice.
            nodes.append(helper.make_node("Abs", ["pixels"], node.output))
            node.output[0] = "pixels"
    used = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in used]
    tensors += [numpy_helper.from_array(np.asarray(value), name) for name, value in added.items()]
    quantised = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    return helper.make_model_gen_version(quantised, opset_imports=model.opset_import)


def _quantise_convolution(
    node: onnx.NodeProto,
    activity: Activity,
    constants: Tensors,
    added: Tensors,
    for_tensorrt: bool,
) -> Iterator[onnx.NodeProto]:
    """Points the node at quantised inputs, and yields the nodes that must come before it."""
    source, kernel = node.input[0], constants[node.input[1]]
    kind = kernel.dtype.type
    if f"{source}/scale" not in added:
        low, high = min(activity.low, 0), max(activity.high, 0)
        step = max(max(-low, high) / 127 if for_tensorrt else (high - low) / 255, _LEAST_SCALE)
        zero = np.int8(0) if for_tensorrt else np.uint8(round(-low / step))
        added |= {f"{source}/scale": np.array(kind(step)), f"{source}/zero": np.array(zero)}
        yield from _rounding(source, source)

    steps = np.maximum(abs(kernel).max((1, 2, 3)) / 127, _LEAST_SCALE).astype(kind)
    wide_steps = steps.astype(np.float32)[:, None, None, None]
    rounded = (kernel / wide_steps).round().clip(-127, 127)
    weights = f"{node.name}/weights"
    added |= {f"{weights}/scale": steps, f"{weights}/zero": np.zeros(len(steps), np.int8)}
    if for_tensorrt:
        # TensorRT wants float weights, and rounds them itself.
        yield from _rounding(node.input[1], weights, axis=0)
    else:
        added[f"{weights}/quantised"] = rounded.astype(np.int8)
        yield _rounding(node.input[1], weights, axis=0)[1]

    if len(node.input) > 2:
        # Rounding the kernel shifts each channel's mean, which the bias can take back.
        error = (kernel - rounded * wide_steps).sum((2, 3))
        groups = activity.channel_means.reshape(-1, 1, error.shape[1])
        shift = (error.reshape(len(groups), -1, error.shape[1]) * groups).sum(2).ravel()
        added[f"{node.name}/bias"] = (constants[node.input[2]] + shift).astype(kind)
        node.input[2] = f"{node.name}/bias"
    node.input[0], node.input[1] = f"{source}/dequantised", f"{weights}/dequantised"


def _rounding(source: str, name: str, **axis: Any) -> list[onnx.NodeProto]:
    grid = [f"{name}/scale", f"{name}/zero"]
    quantised, dequantised = f"{name}/quantised", f"{name}/dequantised"
    return [
        helper.make_node("QuantizeLinear", [source, *grid], [quantised], quantised, **axis),
        helper.make_node(
            "DequantizeLinear", [quantised, *grid], [dequantised], dequantised, **axis
        ),
    ]


def _constants(graph: onnx.GraphProto) -> Tensors:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The exporter stores equal tensors once.
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    return constants


def _quantisable(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    constants, monitored = _constants(model.graph), {"embedding", "soiling"}
    for node in reversed(model.graph.node):
        # The monitor may ask for the size of a map that it does not read.
        if node.op_type != "Shape" and monitored.intersection(node.output):
            monitored.update(node.input)
    return [
        node
        for node in model.graph.node
        if node.op_type == "Conv"
        and node.input[1].startswith("detector.")
        and node.output[0] not in monitored
        # Neither the box decoder's ramp nor the convolution that reads the pixels.
        and ".dfl." not in node.input[1]
        and constants[node.input[1]].shape[1] != 3
    ]
