"""degman build"""

import shutil
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from degman_core.cli.options import PIPELINE, PipelineOptions, parse_size
from degman_core.config import PipelineSettings
from degman_core.perception.loading import find_model_files, load_model
from degman_core.runtime import bundle
from degman_core.runtime.choice import Load, graph_for
from degman_core.runtime.compiled import CompiledEngine
from degman_core.runtime.spec import Engine, ModelFiles, Size, Variant
from degman_core.storage import atomic_write, claim, set_aside

_FILES = {
    Variant.PLAIN: "degman.onnx",
    Variant.ENHANCED: "degman-enhanced.onnx",
    Variant.MONITOR: "degman-monitor.onnx",
}
_SPEC = "degman.json"


def build(
    *,
    size: tuple[str, ...] = (),
    cameras: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=64))] = 1,
    out: Path = Path("degman-build"),
    engine: bool = True,
    pipeline: PipelineOptions = PIPELINE,
) -> None:
    """Build and check this machine's engines, and write a bundle that runs without torch.

    Args:
        size: A camera's frame size, such as 1280x720, to tune an engine to. Can be repeated.
        cameras: How many cameras the node will have; a GPU runs their frames together.
        out: The folder for the bundle and the ONNX files. Engines go to the cache.
        engine: With --no-engine, only write the files, in a precision that this machine may lack.
    """
    sizes, files = [parse_size(text) for text in size], find_model_files(pipeline)
    if engine:
        _build_engines(load_model(pipeline, Load(cameras)).engine, sizes, pipeline.rotate)
    # A bundle is already all that would be written.
    if not files.bundle:
        with claim(out):
            _write_files(files, pipeline, out)


def _build_engines(engine: Engine, sizes: list[Size], rotate: int) -> None:
    if not isinstance(engine, CompiledEngine):
        print(f"{engine.description} passed its checks, and needs no build")
        return
    for frame in (None, *sizes):
        title = "any size" if frame is None else "{}x{}".format(*frame)
        upright = (frame[1], frame[0]) if frame and rotate % 180 else frame
        off = engine.build(upright and engine.spec.letterbox(upright).padded)
        print(
            f"{engine.description} for {title}: S_deg near the threshold is within "
            f"{off.worst_s_deg:.4f} of the FP32 reference, confidences within "
            f"{off.confidence:.4f}, and {1 - off.lost_boxes:.1%} of boxes agree"
        )


def _write_files(files: ModelFiles, settings: PipelineSettings, out: Path) -> None:
    # What `precision: auto` may take on any device, and what the one that was named does.
    kinds = [("fp32", True), ("fp32", False), ("fp16", False)]
    if settings.precision == "int8":
        kinds.append(("int8", True))
    if settings.precision in ("bf16", "int8"):
        kinds.append((settings.precision, False))
    graphs = {
        (name, on_cpu): graph_for(files, settings.model_copy(update={"precision": name}), on_cpu)
        for name, on_cpu in kinds
    }
    portable = graph_for(files, settings, on_cpu=False)
    set_aside(out, [*_FILES.values(), _SPEC, bundle.FOLDER])
    with atomic_write(out / bundle.FOLDER) as scratch:
        bundle.write_bundle(scratch, files, graphs)
    for variant in portable.variants:
        shutil.copyfile(portable.onnx(variant), out / _FILES[variant])
    (out / _SPEC).write_text(portable.spec.model_dump_json(indent=1), "utf-8")
    print(f"Wrote the bundle and the ONNX files to {out}. It runs with --detector {out}")
