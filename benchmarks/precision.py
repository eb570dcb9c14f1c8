"""What each precision costs in mAP, against FP32 on the same frames.

python benchmarks/precision.py DATASET --int8-data FOOTAGE --detector WEIGHTS
"""

from pathlib import Path
from typing import Any

import cyclopts
import onnxruntime

from degman_core import Pipeline
from degman_core.config import PipelineSettings
from degman_core.evaluation.corruptions import corrupter
from degman_core.evaluation.datasets import load_dataset
from degman_core.evaluation.detector import LEAST_CONFIDENCE, detector_report
from degman_core.perception.loading import Model, find_model_files
from degman_core.runtime.choice import graph_for
from degman_core.runtime.compiled import AccuracyCheck, Blobs, CompiledEngine, Runner
from degman_core.runtime.graph_cache import ExportedGraph
from degman_core.runtime.spec import GraphSpec, Variant, typed, unbatched

VARIANTS = {
    "fp32": {"precision": "fp32"},
    # Needs a CPU with BF16; elsewhere, name the others with --variant.
    "bf16": {"precision": "bf16"},
    "int8": {"precision": "int8"},
    # As on a GPU. Where the CPU lacks the type, torch still computes in it, slowly.
    "torch-fp16": {"precision": "fp16", "backend": "torch"},
    "tensorrt-int8-graph": {"precision": "int8", "backend": "tensorrt"},
}


class OnnxRuntime:
    """A backend for the graphs that TensorRT would get."""

    description, device, identity = "ONNX Runtime", "cpu", "ONNX Runtime"
    builds_live, staged, streams = False, False, 1

    def build(self, graph: ExportedGraph, _: Any) -> Blobs:
        return {str(variant): graph.onnx(variant).read_bytes() for variant in graph.variants}

    def load(self, blobs: Blobs, spec: GraphSpec, _: Any) -> Runner:
        sessions = {name: onnxruntime.InferenceSession(blob) for name, blob in blobs.items()}

        def run(frames: Any, variant: Variant, _: float) -> Any:
            names, session = spec.of(variant).outputs, sessions[spec.graph_of(variant)]
            values = session.run(names, {"letterboxed": frames[0][0][None]})
            return [*map(typed, unbatched(dict(zip(names, values, strict=True))))]

        return run


def _load(settings: PipelineSettings, fp32: Any) -> Pipeline:
    if settings.backend != "tensorrt":
        return Pipeline.from_settings(settings)
    graph = graph_for(find_model_files(settings), settings, False)
    engine = CompiledEngine(
        graph, OnnxRuntime(), "int8", 1, AccuracyCheck(lambda: fp32.engine, None)
    )
    return Pipeline(Model(engine, fp32.model.monitor, fp32.model.enhancer), settings)


def main(
    dataset: Path,
    int8_data: str = "",
    detector: str = "yolo11n.pt",
    variant: tuple[str, ...] = (*VARIANTS,),
) -> None:
    common = {"detector": detector, "int8_data": int8_data, "enhance": "off", "device": "cpu"}
    pipelines: dict[str, Pipeline] = {}
    for name in dict.fromkeys(("fp32", *variant)):
        settings = PipelineSettings(**common, **VARIANTS[name], confidence=LEAST_CONFIDENCE)
        pipelines[name] = _load(settings, pipelines.get("fp32"))
    examples, names = load_dataset(dataset, "val", None), pipelines["fp32"].engine.spec.names
    print(detector_report(examples, ["clean"], pipelines, names, (), corrupter(None)))


if __name__ == "__main__":
    cyclopts.run(main)
