"""What each precision costs in mAP, AUROC and false alarms, against FP32 on the same frames.

python benchmarks/precision.py DATASET HEALTHY --int8-data FOOTAGE --detector WEIGHTS
"""

from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import onnxruntime

from degman_core import Pipeline
from degman_core.config import PipelineSettings
from degman_core.evaluation import corruptions
from degman_core.evaluation.datasets import load_dataset
from degman_core.evaluation.detector import LEAST_CONFIDENCE, detector_report
from degman_core.evaluation.statistics import auroc, table
from degman_core.frames import open_source
from degman_core.frames.files import read_image
from degman_core.perception.loading import find_model_files
from degman_core.runtime.choice import graph_for
from degman_core.runtime.compiled import AccuracyCheck, CompiledEngine

VARIANTS = {
    "fp32": {"precision": "fp32"},
    # Needs a CPU with BF16; elsewhere, name the others with --variant.
    "bf16": {"precision": "bf16"},
    "int8": {"precision": "int8"},
    # As on a GPU. Where the CPU lacks the type, torch still computes in it, slowly.
    "torch-fp16": {"precision": "fp16", "backend": "torch"},
    "tensorrt-int8-graph": {"precision": "int8", "backend": "tensorrt"},
}
SEVERITIES = (1, 3, 5)


class OnnxRuntime:
    """A backend for the graphs that TensorRT would get."""

    description, device, identity, builds_live = "ONNX Runtime", "cpu", "ONNX Runtime", False

    def build(self, onnx: Path, *_: Any) -> bytes:
        return onnx.read_bytes()

    def load(self, engine: bytes, spec: Any, _: Any) -> Any:
        session = onnxruntime.InferenceSession(engine)

        def run(frames: Any) -> Any:
            values = session.run(spec.outputs, {"letterboxed": frames[0][0][None]})
            return dict(zip(spec.outputs, values, strict=True))

        return run


def _load(settings: PipelineSettings, detect: bool, fp32: Pipeline | None) -> Pipeline:
    if settings.backend != "tensorrt":
        return Pipeline.from_settings(settings, detect=detect or settings.precision == "int8")
    parts = find_model_files(settings)
    graph, check = graph_for(parts, settings, False), AccuracyCheck(lambda: fp32.engine, None)
    return Pipeline(settings, parts, CompiledEngine(graph, OnnxRuntime(), "int8", 1, check))


def main(
    dataset: Path,
    healthy: Path,
    int8_data: str,
    detector: str = "yolo11n.pt",
    variant: tuple[str, ...] = (*VARIANTS,),
    cache: Path | None = None,
) -> None:
    common = {"detector": detector, "int8_data": int8_data, "enhance": "off", "device": "cpu"}
    settings = {
        name: PipelineSettings(**common, **VARIANTS[name], confidence=LEAST_CONFIDENCE)
        for name in ("fp32", *variant)
    }
    fp32, corrupt = _load(settings["fp32"], True, None), corruptions.corrupter(cache)
    examples = load_dataset(dataset, "val", None)
    detectors = {name: _load(chosen, True, fp32) for name, chosen in settings.items()}
    print(detector_report(examples, ["clean"], detectors, fp32.engine.spec.names, corrupt))

    clean = [read_image(example.path) for example in examples.examples]
    sets = [clean, [*open_source(healthy).images()]] + [
        [corrupt(image, *corruptions.round_robin(n, 1), severity) for n, image in enumerate(clean)]
        for severity in SEVERITIES
    ]
    rows = []
    for name, chosen in settings.items():
        monitor = _load(chosen, False, fp32)
        results = [[*map(monitor, frames)] for frames in sets]
        s_deg = [np.array([result.s_deg for result in part]) for part in results]
        flagged = [sum(result.level != "nominal" for result in part) for part in results[:2]]
        rows.append([name, *flagged, *(f"{auroc(s_deg[0], part):.2f}" for part in s_deg[2:])])
    print(table(["", "Flagged", "Of HEALTHY", *(f"AUROC {s}" for s in SEVERITIES)], rows))


if __name__ == "__main__":
    cyclopts.run(main)
