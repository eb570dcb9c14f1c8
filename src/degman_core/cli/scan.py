"""degman scan"""

from pathlib import Path
from typing import Annotated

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
from degman_core.report.records import say, tally
from degman_core.report.timeline import clock
from degman_core.scan import resume
from degman_core.scan.export import export_regimes
from degman_core.scan.job import Job
from degman_core.scan.overview import histories, write_overview
from degman_core.scan.recordings import PassedOver, Tree
from degman_core.scan.rows import Outcome
from degman_core.scan.setups import Setup, Setups, load_pipeline, unload
from degman_core.scan.tables import PASSED_OVER, write_tables
from degman_core.storage import as_text, set_aside

Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
_SHOWN = 10
# More would only queue for the GPU, and each holds its own engine there.
_WORKERS_ON_A_GPU = 4


def scan(
    root: Path,
    *,
    out: Path = Path("degman-scan"),
    config: Path | None = None,
    detect: bool = False,
    export: bool = False,
    export_frames: Count = 300,
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    ray: str | None = None,
    pipeline: PipelineOptions = PIPELINE,
    gate: GateOptions = GATE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Find which cameras of a fleet need cleaning or repair. Run it again to resume.

    Args:
        root: A folder with bags, videos, KITTI drives and folders of images at any depth.
        out: The folder for overview.html and the tables.
        config: The node's config file, for each camera's own settings. Options override it.
        detect: Also detect, and keep the boxes in the table. S_deg is the same without.
        export: Also write each regime's frames to OUT/regimes, for `degman train enhancer`.
        export_frames: The most frames to export of each regime.
        workers: How many local processes; by default one for each core.
        ray: The address of a running Ray cluster to use instead.
    """
    root, out = root.resolve(), out.resolve()
    if root.is_relative_to(out):
        raise DegmanError(f"--out must not be {root} or a folder above it")
    if as_text(str(out)) != str(out):
        raise DegmanError(f"Parquet cannot be written to {out}, whose name is not UTF-8")
    pipeline = pipeline if detect else pipeline.for_scores_alone()
    tree, job = Tree(root, out), Job(out, detect, Setups.of(Setup(pipeline, gate, reading), config))
    # Loaded here first, so that a wrong setting is one error and the workers find the engine built.
    loaded = {n: load_pipeline(s.pipeline, pipeline.threads) for n, s in job.setups.by_name.items()}
    unload()
    usual = cores() if loaded[""].engine.device == "cpu" else min(cores(), _WORKERS_ON_A_GPU)
    with resume.claimed(job, loaded):
        outcomes = resume.scan_the_rest(job, tree.recordings, workers or usual, ray)
        set_aside(out, resume.RESULTS)
        found = write_tables(job, outcomes, passed_over := tree.passed_over())
        write_overview(out, root.name, found.cameras, passed_over)
        _show(found, len(tree.recordings), passed_over)
        if config and (unnamed := [row for row in found.cameras if row.frames and not row.config]):
            say(f"Not in {config}, and so given its common settings:")
            _list([f"{row.input} {row.camera}" for row in unnamed])
        if export:
            counts = export_regimes(job, tree.recordings, export_frames)
            say(f"Exported {tally(counts, len(counts)) or 'nothing'}")
    say(f"Wrote {', '.join(name for name in resume.RESULTS if (out / name).exists())} in {out}")
    if not found.has_scores:
        raise DegmanError("no frame could be read")


def _show(found: Outcome, recordings: int, passed_over: list[PassedOver]) -> None:
    frames = sum(camera.frames for camera in found.cameras)
    say(f"{frames} frames in {recordings} recordings; {len(found.episodes)} degraded episodes")
    lines = []
    for row in found.episodes:
        when = f"{clock(row.start)} to {clock(row.end)}"
        lines.append(f"{row.cause:<16}{row.state:<10}{when:<22}{row.input} {row.camera}")
    _list(lines)
    needy = [(c.name, c.latest) for c in histories(found.cameras) if c.latest.needs_attention]
    say(f"Cameras that need attention: {len(needy) or 'none'}")
    _list([f"{row.workshop_cause:<16}{row.workshop_share:<10.0%}{name}" for name, row in needy])
    for camera in found.cameras:
        if camera.error:
            say(
                f"Could not read all of {f'{camera.input} {camera.camera}'.strip()}: {camera.error}"
            )
    if passed_over:
        say(f"Passed over, and listed in {PASSED_OVER}:")
        _list([f"{row.path}: {row.reason}" for row in passed_over])


def _list(lines: list[str]) -> None:
    say(*(f"  {line}" for line in lines[:_SHOWN]))
    if len(lines) > _SHOWN:
        say(f"  and {len(lines) - _SHOWN} more")
