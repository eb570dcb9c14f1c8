"""Running one recording, and writing all that comes of it."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.config import GateSettings
from degman_core.errors import DegmanError
from degman_core.frames import Source
from degman_core.frames.source import read_ahead
from degman_core.perception.pipeline import Pipeline
from degman_core.report.page import ReportWriter
from degman_core.report.records import BAG, RECORDS, REPORT, VIDEO, RecordWriter, Summary, say
from degman_core.signals import deferred_signals
from degman_core.storage import claim, set_aside
from degman_core.watch import watch


class _Writer(Protocol):
    def write(self, scored: Scored, verdict: Verdict) -> None: ...

    def close(self) -> None: ...


def write_run(
    pipeline: Pipeline,
    source: Source,
    title: str,
    gate: GateSettings,
    out: Path,
    video: bool,
    bag: bool,
    autoware_labels: Sequence[int] | None = None,
) -> None:
    """A signal ends it between two frames, and every file is closed properly."""
    summary, started = Summary(), time.perf_counter()
    with claim(out), deferred_signals() as signals:
        set_aside(out, (RECORDS, REPORT, VIDEO, BAG))
        with ExitStack() as stack:
            writers: dict[str, _Writer] = {RECORDS: RecordWriter(out / RECORDS)}
            writers[REPORT] = ReportWriter(out / REPORT, title, pipeline, gate, source, summary)
            if video:
                from degman_core.report.video import VideoWriter  # Slow to import.

                writers[VIDEO] = VideoWriter(out / VIDEO, source.rate)
            if bag:
                from degman_core.messages.bags import ResultBag  # Slow to import.

                writers[BAG] = ResultBag(out / BAG, gate.timeout, video, autoware_labels)
            for writer in writers.values():
                stack.enter_context(closing(writer))
            frames = stack.enter_context(closing(read_ahead(source)))
            watched = stack.enter_context(closing(watch(pipeline, frames, gate)))
            for scored, verdict in tqdm(watched, total=source.count, unit="frame", disable=None):
                summary.add(scored, verdict)
                for writer in writers.values():
                    writer.write(scored, verdict)
                if signals:
                    break
            summary.damage, summary.whole = source.damage(), not signals
        say(f"{summary.frames} frames in {time.perf_counter() - started:.1f} s", *summary.lines())
        say("Wrote " + ", ".join(str(out / name) for name in writers if (out / name).exists()))
    if not summary.scored:
        raise DegmanError(f"no frame was usable: {summary.first_error or 'the source is empty'}")
