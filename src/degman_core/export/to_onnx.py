"""The graph as ONNX, for any frame size and any number of frames."""

import warnings
from pathlib import Path

import numpy as np
import torch

from degman_core.export.graph import Graph


def export_onnx(graph: Graph, path: Path) -> None:
    spec = graph.spec
    # A small frame traces as well as a large one, and half precision is slow on most CPUs.
    frame = np.zeros((2 * spec.stride, 3 * spec.stride, 3), np.uint8)
    inputs = spec.prepare(frame, 3 * spec.stride).inputs
    axes = {name: {0: "batch"} for name in spec.inputs + graph.outputs}
    axes["letterboxed"] |= {1: "height", 2: "width"}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter takes two seconds, where the dynamo one takes half a minute.
        torch.onnx.export(
            graph,
            tuple(torch.from_numpy(image)[None] for image in inputs),
            path,
            input_names=spec.inputs,
            output_names=graph.outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
