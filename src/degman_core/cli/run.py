"""degman run"""

from pathlib import Path

from degman_core.cli.options import (
    GATE,
    PIPELINE,
    SOURCE,
    GateOptions,
    PipelineOptions,
    SourceOptions,
)
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.perception.pipeline import Pipeline
from degman_core.report.run import BAG, VIDEO, write_run


def run(
    source: Path,
    *,
    out: Path = Path("degman-out"),
    video: bool = False,
    bag: bool = False,
    pipeline: PipelineOptions = PIPELINE,
    gate: GateOptions = GATE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Detect, score and gate a recording.

    Args:
        source: An image, a folder of images, a video, a KITTI raw drive or a bag.
        out: The folder for frames.jsonl and report.html. Earlier results in it are moved aside.
        video: Also write annotated.mp4.
        bag: Also write the node's topics to an MCAP bag; with --video, the annotated images too.
    """
    frames = open_source(source, reading)
    if (
        source.resolve().is_relative_to((out / BAG).resolve())
        or source.resolve() == (out / VIDEO).resolve()
    ):
        raise DegmanError(f"{source} is an earlier result in {out}; choose another --out")
    title = f"{source.resolve().name} {reading.topic or ''}".strip()
    write_run(Pipeline.from_settings(pipeline), frames, title, gate, out, video, bag)
