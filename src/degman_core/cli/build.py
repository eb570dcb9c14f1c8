"""degman build"""

import shutil
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from degman_core.cli.options import PIPELINE, PipelineOptions, parse_size
from degman_core.perception.loading import find_model_files
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.choice import graph_for
from degman_core.runtime.compiled import CompiledEngine
from degman_core.storage import set_aside

_FILES = {False: "degman.onnx", True: "degman-enhanced.onnx"}
_SPEC = "degman.json"


def build(
    *,
    size: tuple[str, ...] = (),
    cameras: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=64))] = 1,
    out: Path = Path("degman-build"),
    engine: bool = True,
    pipeline: PipelineOptions = PIPELINE,
) -> None:
    """Build and check this machine's engines ahead of their first use, and export ONNX.

    Args:
        size: A camera's frame size, such as 1280x720, to tune an engine to. Can be repeated.
        cameras: How many cameras the node will have; a GPU runs their frames together.
        out: The folder for the ONNX files. Engines go to the cache.
        engine: With --no-engine, only export ONNX, in a precision that this machine may lack.
    """
    sizes = [parse_size(text) for text in size]
    if engine:
        built = Pipeline.from_settings(pipeline, cameras).engine
        if isinstance(built, CompiledEngine):
            for frame in (None, *sizes):
                title = "any size" if frame is None else "{}x{}".format(*frame)
                deviations = built.build(frame and built.spec.letterbox(frame).padded)
                print(
                    f"{built.description} for {title}: S_deg near the threshold is within "
                    f"{max(d.worst_s_deg for d in deviations):.4f} of the FP32 reference, "
                    f"confidences within {max(d.confidence for d in deviations):.4f}, and "
                    f"{1 - max(d.lost_boxes for d in deviations):.1%} of boxes agree"
                )
        else:
            print(f"{built.description} passed its checks, and needs no build")
    graph = graph_for(find_model_files(pipeline), pipeline, on_cpu=False)
    set_aside(out, [*_FILES.values(), _SPEC])
    written = [shutil.copyfile(graph.onnx(e), out / _FILES[e]) for e in graph.spec.variants]
    (out / _SPEC).write_text(graph.spec.model_dump_json(indent=1), "utf-8")
    print("Wrote", ", ".join(map(str, [*written, out / _SPEC])))
