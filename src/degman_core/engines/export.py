"""The graph as ONNX, for any frame shape."""

import warnings
from pathlib import Path

import torch

from degman_core.engines.graph import Graph


def export_onnx(graph: Graph, path: Path) -> None:
    spec = graph.spec
    boxes = spec.letterboxes((16, 9))
    example = tuple(torch.zeros(1, *box.padded[::-1], 3, dtype=torch.uint8) for box in boxes)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter takes two seconds, where the dynamo one takes half a minute.
        torch.onnx.export(
            graph,
            example,
            path,
            input_names=spec.inputs,
            output_names=spec.outputs,
            dynamic_axes={"letterboxed": {1: "height", 2: "width"}},
            opset_version=17,
            dynamo=False,
        )
