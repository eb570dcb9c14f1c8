"""report.html, which does not grow with the footage."""

import heapq
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from degman_core.camera.episodes import Episode, EpisodeFinder
from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored, score_together, stage
from degman_core.config import GateSettings
from degman_core.frames import Source
from degman_core.frames.frame import Image
from degman_core.perception.pipeline import Pipeline
from degman_core.report.html import small_jpeg, write_page
from degman_core.report.records import Summary, tally
from degman_core.report.timeline import Timeline
from degman_core.results import Result

# The worst episodes get pictures and a chart; the rest, up to a limit, a row in the table.
_MOST_CARDS, _MOST_ROWS = 16, 1000
_TITLES = {False: "Without the enhancer", True: "With the enhancer"}


class Picture(NamedTuple):
    title: str
    jpeg: bytes
    # A tally of the detections; None where no detector looked.
    found: str | None


class ReportWriter:
    def __init__(
        self,
        path: Path,
        title: str,
        pipeline: Pipeline,
        gate: GateSettings,
        source: Source,
        summary: Summary,
    ) -> None:
        """The caller keeps `summary` up to date."""
        self._path, self._title, self._pipeline, self._summary = path, title, pipeline, summary
        self._finder, self._timeline = EpisodeFinder(gate, source), Timeline(gate.timeout)
        self._episodes: list[Episode] = []
        # A heap of lost seconds, the episode's number, and its worst frame.
        self._cards: list[tuple[float, int, Scored]] = []

    def write(self, scored: Scored, verdict: Verdict) -> None:
        for episode in self._finder.add(scored, verdict):
            self._keep(episode)
        self._timeline.add(self._finder.now, scored, verdict)

    def close(self) -> None:
        """It runs the pipeline, which must be idle."""
        if not self._finder.frames:
            return
        for episode in self._finder.finish(self._summary.whole):
            self._keep(episode)
        numbered, pipeline = [*enumerate(self._episodes, 1)], self._pipeline
        worst = heapq.nlargest(_MOST_ROWS, numbered, key=lambda pair: pair[1].lost_seconds)
        write_page(
            self._path,
            "page.report.jinja",
            title=self._title,
            pipeline=pipeline,
            detector=Path(pipeline.settings.detector).name if pipeline.has_detector else None,
            summary=self._summary,
            timeline=self._timeline,
            duration=max(self._finder.now, 1e-3),
            episode_count=len(numbered),
            episodes=sorted(worst, key=lambda pair: pair[0]),
            pictures={number: self._pictures(scored) for _, number, scored in self._cards},
            quantile=self._quantile,
        )

    def _quantile(self, name: str, share: float) -> float:
        values = self._timeline.values(name)
        known = values[~np.isnan(values)]
        return float(np.quantile(known, share)) if len(known) else 0.0

    def _keep(self, episode: Episode) -> None:
        worst = episode.worst
        heapq.heappush(self._cards, (episode.lost_seconds, len(self._episodes) + 1, worst))
        if len(self._cards) > _MOST_CARDS:
            heapq.heappop(self._cards)
        bare = Scored(replace(worst.frame, image=None), None, worst.problem)
        episode.examples = {episode.cause: (episode.worst_frame, bare)}
        self._episodes.append(episode)

    def _pictures(self, worst: Scored) -> list[Picture]:
        image, used, pipeline = worst.frame.image, worst.result, self._pipeline
        if image is None:
            return []
        if used is None or not used.detected:
            return [_picture("The worst frame", image, used)]
        settings = pipeline.settings.model_copy(
            update={"enhance": "off" if used.enhanced else "on"}
        )
        contrary = Pipeline(pipeline.model, settings, calibration=pipeline.calibration)
        (other,) = score_together([stage(contrary, worst.frame)])
        results = {result.enhanced: result for result in (other.result, used) if result}
        return [
            _picture(_TITLES[enhanced] + " (used)" * (result is used), image, result)
            for enhanced, result in sorted(results.items())
        ]


def _picture(title: str, image: Image, result: Result | None) -> Picture:
    found = None
    if result is not None and result.detected:
        found = tally(Counter(name for *_, name in result.detections))
    return Picture(title, small_jpeg(image, result), found)
