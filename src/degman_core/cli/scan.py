"""degman scan"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from degman_core.cli.options import (
    GATE,
    PIPELINE,
    SOURCE,
    GateOptions,
    PipelineOptions,
    SourceOptions,
)
from degman_core.errors import DegmanError
from degman_core.machine import cores
from degman_core.perception.loading import with_absolute_paths
from degman_core.perception.pipeline import Pipeline
from degman_core.report.records import tally
from degman_core.report.timeline import clock
from degman_core.scan.recordings import find_recordings
from degman_core.storage import set_aside

if TYPE_CHECKING:
    from degman_core.scan.job import Outcome

Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
_SHOWN = 10
# More would only queue for the GPU, and each holds its own engine there.
_WORKERS_ON_A_GPU = 4


def scan(
    root: Path,
    *,
    out: Path = Path("degman-scan"),
    detect: bool = False,
    export: bool = False,
    export_frames: Count = 300,
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    ray: str | None = None,
    pipeline: PipelineOptions = PIPELINE,
    gate: GateOptions = GATE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Find which cameras on which drives were degraded, when and how. Run it again to resume.

    Args:
        root: A folder with bags, videos, KITTI drives and folders of images at any depth.
        out: The folder for frames.parquet, episodes.csv and cameras.csv.
        detect: Also detect, and keep the boxes in the table. S_deg is the same without.
        export: Also write each regime's frames to OUT/regimes, for `degman train enhancer`.
        export_frames: The most frames to export of each regime.
        workers: How many local processes; by default one for each core.
        ray: The address of a running Ray cluster to use instead.
    """
    from degman_core.scan import resume
    from degman_core.scan.export import REGIMES_FOLDER, export_regimes
    from degman_core.scan.job import Job
    from degman_core.scan.tables import FRAMES, TABLES, write_tables

    root, out = (path.expanduser().resolve() for path in (root, out))
    if root.is_relative_to(out):
        raise DegmanError(f"--out must not be {root} or a folder above it")
    recordings, settings = find_recordings(root), with_absolute_paths(pipeline)
    job = Job(out=out, detect=detect, pipeline=settings, gate=gate, reading=reading)
    # Loaded here first, so that the workers find the engine built.
    loaded = Pipeline.from_settings(settings, detect=detect)
    usual = cores() if loaded.engine.device == "cpu" else min(cores(), _WORKERS_ON_A_GPU)
    with resume.claimed(job, loaded):
        outcomes = resume.scan_the_rest(job, recordings, workers or usual, ray)
        set_aside(out, [*TABLES, REGIMES_FOLDER])
        _show(found := write_tables(job, outcomes), len(recordings))
        if export:
            counts = export_regimes(
                out / FRAMES, recordings, reading, export_frames, out / REGIMES_FOLDER
            )
            print("Exported", tally(counts, len(counts)) or "nothing")
    print(f"Wrote {', '.join([*TABLES, *[REGIMES_FOLDER] * export])} in {out}")
    if not found.has_scores:
        raise DegmanError("no frame could be read")


def _show(found: "Outcome", recordings: int) -> None:
    frames = sum(camera.frames for camera in found.cameras)
    print(f"{frames} frames in {recordings} recordings; {len(found.episodes)} degraded episodes")
    for row in found.episodes[:_SHOWN]:
        when = f"{clock(row.start)} to {clock(row.end)}"
        _say(f"  {row.cause:<16}{row.state:<10}{when:<22}{row.input} {row.camera}")
    for camera in found.cameras:
        if camera.error:
            name = f"{camera.input} {camera.camera}".rstrip()
            _say(f"Could not read all of {name}: {camera.error}")


def _say(line: str) -> None:
    # Names come from files, and must not steer the terminal.
    print("".join(letter if letter.isprintable() else "?" for letter in line))
