"""ONNX graphs in the cache, so that a warm start needs neither torch nor Ultralytics."""

import logging
import shutil
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from safetensors.numpy import load_file, save

from degman_core.errors import DegmanError, EngineError
from degman_core.runtime import cache
from degman_core.runtime.accuracy import record_reference
from degman_core.runtime.spec import GraphSpec, ModelFiles, Tensors, Variant
from degman_core.storage import digest, fingerprint

logger = logging.getLogger(__name__)

SPEC, REFERENCE, BOX_BRANCH = "spec.json", "reference.safetensors", "boxes.safetensors"


@dataclass(frozen=True)
class ExportedGraph:
    folder: Path

    @cached_property
    def spec(self) -> GraphSpec:
        return GraphSpec.model_validate_json((self.folder / SPEC).read_bytes())

    @cached_property
    def identity(self) -> str:
        """Of what engines are built from, so that an equal export keeps its engines."""
        files = cache.checksums(self.folder)
        return digest(*(files[name] for name in sorted(files) if name != REFERENCE))

    def onnx(self, variant: Variant) -> Path:
        return self.folder / f"{variant}.onnx"

    @property
    def variants(self) -> list[Variant]:
        """Those that it has a file for. A CPU's backend cuts the monitor out of the plain graph."""
        return [variant for variant in self.spec.variants if self.onnx(variant).exists()]

    def tensors(self, name: str) -> Tensors:
        return load_file(self.folder / name)


def exported_graph(files: ModelFiles, precision: str, on_cpu: bool) -> ExportedGraph:
    """With convolutions in fp32, fp16 or bf16. A CPU's is sparse, where the head allows."""
    folder = cache.entry_folder(
        "graphs",
        digest(files.detector.read_bytes()) if files.detector else None,
        *(weights and weights.identity for weights in (*files.monitors, files.enhancer)),
        files.size,
        precision,
        on_cpu,
        cache.code_identity(),
    )
    return ExportedGraph(cache.ensure(folder, partial(_export, files, precision, on_cpu)))


def quantised_graph(files: ModelFiles, data: Path, for_tensorrt: bool) -> ExportedGraph:
    """In INT8, calibrated on this footage. For TensorRT the rest is in FP16."""
    measured = exported_graph(files, "fp32", on_cpu=not for_tensorrt)
    base = exported_graph(files, "fp16", on_cpu=False) if for_tensorrt else measured
    folder = cache.entry_folder("graphs", base.folder.name, fingerprint(data))
    make = partial(_quantise, measured, base, data, for_tensorrt)
    return ExportedGraph(cache.ensure(folder, make))


def _quantise(
    measured: ExportedGraph, base: ExportedGraph, data: Path, for_tensorrt: bool, folder: Path
) -> None:
    import onnx

    from degman_core.export.int8_frames import calibration_pictures
    from degman_core.export.quantise import measure, quantise

    spec = base.spec
    feeds = [
        {name: image[None] for name, image in zip(spec.inputs, prepared.inputs, strict=True)}
        for prepared in map(spec.prepare, calibration_pictures(data, spec.size))
    ]
    logger.info("Calibrating INT8, once, on %d frames, half of them degraded copies", len(feeds))
    for path in (base.folder / SPEC, *base.folder.glob("*.safetensors")):
        shutil.copy(path, folder)
    for variant in base.variants:
        model = onnx.load(base.onnx(variant))
        if variant != Variant.MONITOR:
            model = quantise(model, measure(onnx.load(measured.onnx(variant)), feeds), for_tensorrt)
        onnx.save(model, ExportedGraph(folder).onnx(variant))


def _export(files: ModelFiles, precision: str, on_cpu: bool, folder: Path) -> None:
    logger.info("Exporting the model, once, to %s", folder)
    from degman_core.models.detector import first_line

    try:
        _write_graph(files, precision, on_cpu, folder)
    except (DegmanError, OSError):
        raise
    except Exception as error:  # A checkpoint can hold layers of any kind.
        model = files.detector or "the monitor"
        raise EngineError(f"{model} cannot be exported: {first_line(error)}") from error


def _write_graph(files: ModelFiles, precision: str, on_cpu: bool, folder: Path) -> None:
    from degman_core.export.graph import assemble
    from degman_core.export.streamline import box_branch_weights, streamline
    from degman_core.export.to_onnx import export_onnx
    from degman_core.export.torch_backend import TorchEngine

    graph = assemble(files)
    # Before any rewrite, so that the rewrites are checked too. (`save_file` makes private files.)
    (folder / REFERENCE).write_bytes(save(record_reference(TorchEngine(graph, "cpu"))))
    if on_cpu and (box_branch := box_branch_weights(graph)):
        (folder / BOX_BRANCH).write_bytes(save(box_branch))
        graph.spec = graph.spec.model_copy(update={"sparse": True})
    if on_cpu:
        graph.spec = graph.spec.model_copy(update={"stem": graph.read_depth})
    streamline(graph)
    graph.lower_to(precision)
    for variant in graph.spec.variants:
        if not (on_cpu and variant == Variant.MONITOR):
            export_onnx(graph.variant(variant), ExportedGraph(folder).onnx(variant))
    (folder / SPEC).write_text(graph.spec.model_dump_json(), "utf-8")
