"""Running one recording, and writing all that comes of it."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from degman_core.config import GateSettings
from degman_core.errors import DegmanError
from degman_core.frames import Source
from degman_core.frames.source import read_ahead
from degman_core.perception.pipeline import Pipeline
from degman_core.report.page import ReportWriter
from degman_core.report.records import RecordWriter, Summary
from degman_core.report.video import VideoWriter
from degman_core.storage import set_aside
from degman_core.watch import watch

RECORDS, REPORT, VIDEO, BAG = "frames.jsonl", "report.html", "annotated.mp4", "results_bag"


def write_run(
    pipeline: Pipeline,
    source: Source,
    title: str,
    gate: GateSettings,
    out: Path,
    video: bool,
    bag: bool,
) -> None:
    set_aside(out, (RECORDS, REPORT, VIDEO, BAG))
    summary, started = Summary(), time.perf_counter()
    with ExitStack() as stack:
        writers: dict[str, Any] = {RECORDS: RecordWriter(out / RECORDS, pipeline.has_detector)}
        writers[REPORT] = ReportWriter(out / REPORT, title, pipeline, gate, source, summary)
        if video:
            writers[VIDEO] = VideoWriter(out / VIDEO, source.rate)
        if bag:
            from degman_core.messages.bags import ResultBag

            writers[BAG] = ResultBag(out / BAG, pipeline.has_detector, video, gate.timeout)
        for writer in writers.values():
            stack.enter_context(closing(writer))
        frames = stack.enter_context(closing(read_ahead(source)))
        for scored, verdict in tqdm(
            watch(pipeline, frames, gate), total=source.count, unit="frame", disable=None
        ):
            summary.add(scored, verdict)
            for writer in writers.values():
                writer.write(scored, verdict)
    print(f"{summary.frames} frames in {time.perf_counter() - started:.1f} s\n{summary}")
    print("Wrote", ", ".join(str(out / name) for name in writers))
    if summary.errors == summary.frames:
        raise DegmanError(f"no frame was usable: {summary.first_error or 'the source is empty'}")
