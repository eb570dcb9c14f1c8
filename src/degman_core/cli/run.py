"""degman run"""

from pathlib import Path

from degman_core.cli.options import (
    AUTOWARE,
    GATE,
    PIPELINE,
    SOURCE,
    AutowareOptions,
    GateOptions,
    PipelineOptions,
    SourceOptions,
)
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.machine import cores
from degman_core.messages.autoware import autoware_labels
from degman_core.perception.pipeline import Pipeline
from degman_core.report.records import BAG, VIDEO
from degman_core.report.run import write_run
from degman_core.runtime.choice import Load


def run(
    source: Path,
    *,
    out: Path = Path("degman-out"),
    video: bool = False,
    bag: bool = False,
    pipeline: PipelineOptions = PIPELINE,
    gate: GateOptions = GATE,
    reading: SourceOptions = SOURCE,
    autoware: AutowareOptions = AUTOWARE,
) -> None:
    """Detect, score and gate a recording.

    Args:
        source: An image, a folder of images, a video, a KITTI drive or a bag.
        out: The folder for frames.jsonl and report.html. Earlier results in it are moved aside.
        video: Also write annotated.mp4.
        bag: Also write the node's topics to an MCAP bag; with --video, the annotated images too.
    """
    if autoware.autoware and not bag:
        raise DegmanError("--autoware adds a topic to the result bag, so it needs --bag")
    frames = open_source(source, reading)
    if (
        source.resolve().is_relative_to((out / BAG).resolve())
        or source.resolve() == (out / VIDEO).resolve()
    ):
        raise DegmanError(f"{source} is an earlier result in {out}; choose another --out")
    title = f"{source.resolve().name} {reading.topic or ''}".strip()
    streams = min(pipeline.threads or cores(), frames.count or cores())
    loaded = Pipeline.from_settings(pipeline, Load(streams=streams))
    labels = autoware_labels(autoware, loaded.engine.spec.names)
    write_run(loaded, frames, title, gate, out, video, bag, labels)
