"""report.html: one file with no scripts, which loads nothing and does not grow with the footage."""

import base64
import heapq
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from degman_core.camera.episodes import Episode, EpisodeFinder
from degman_core.camera.gate import Verdict
from degman_core.config import GateSettings
from degman_core.frames import Source
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.perception.pipeline import Pipeline
from degman_core.report.annotate import draw_boxes
from degman_core.report.records import Summary, tally
from degman_core.report.timeline import Timeline, clock
from degman_core.results import Detections
from degman_core.storage import atomic_write
from degman_core.watch import Scored, score_together, stage

# The worst episodes get pictures and a chart; the rest, up to a limit, a row in the table.
_MOST_CARDS, _MOST_ROWS = 16, 1000
_PICTURE_SIDE, _PICTURE_BYTES, _JPEG_QUALITIES = 560, 36_000, (75, 55, 35, 20, 8)


class Picture(NamedTuple):
    title: str
    jpeg_base64: str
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
        self._count = source.count
        self._episodes: list[Episode] = []
        # A heap of lost seconds, the episode's number, and its pictures.
        self._cards: list[tuple[float, int, list[Picture]]] = []

    def write(self, scored: Scored, verdict: Verdict) -> None:
        for episode in self._finder.add(scored, verdict):
            self._keep(episode)
        self._timeline.add(self._finder.now, scored, verdict)

    def close(self) -> None:
        if not self._finder.frames:
            return
        for episode in self._finder.finish(whole=self._finder.frames == self._count):
            self._keep(episode)
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("degman_core.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["clock"] = clock
        numbered = [*enumerate(self._episodes, 1)]
        worst = heapq.nlargest(_MOST_ROWS, numbered, key=lambda pair: pair[1].lost_seconds)
        page = environment.get_template("page.html.jinja").render(
            title=self._title,
            pipeline=self._pipeline,
            detector=Path(self._pipeline.settings.detector).name
            if self._pipeline.has_detector
            else "no detector",
            summary=self._summary,
            timeline=self._timeline,
            duration=max(self._finder.now, 1e-3),
            episode_count=len(numbered),
            episodes=sorted(worst, key=lambda pair: pair[0]),
            pictures={number: pictures for _, number, pictures in self._cards},
            quantile=self._quantile,
        )
        with atomic_write(self._path) as scratch:
            # A file's name need not be valid UTF-8.
            scratch.write_text(page, "utf-8", errors="replace")

    def _quantile(self, name: str, share: float) -> float:
        values = self._timeline.values(name)
        known = values[~np.isnan(values)]
        return float(np.quantile(known, share)) if len(known) else 0.0

    def _keep(self, episode: Episode) -> None:
        if len(self._cards) < _MOST_CARDS or episode.lost_seconds > self._cards[0][0]:
            card = (episode.lost_seconds, len(self._episodes) + 1, self._pictures(episode.worst))
            heapq.heappush(self._cards, card)
            if len(self._cards) > _MOST_CARDS:
                heapq.heappop(self._cards)
        episode.worst = replace(episode.worst, frame=replace(episode.worst.frame, image=None))
        self._episodes.append(episode)

    def _pictures(self, worst: Scored) -> list[Picture]:
        if (image := worst.frame.image) is None:
            return []
        if worst.result is None or not self._pipeline.has_detector:
            return [_picture("The worst frame", image, None)]
        titles = {False: "Without the enhancer", True: "With the enhancer"}
        pictures = []
        for enhanced in self._pipeline.engine.spec.variants:
            twin = self._pipeline.for_camera()
            twin.settings = twin.settings.model_copy(
                update={"enhance": "on" if enhanced else "off"}
            )
            used = enhanced == worst.result.enhanced
            (scored,) = [worst] if used else score_together([stage(twin, worst.frame)])
            if scored.result is not None:
                title = titles[enhanced] + " (used)" * used
                pictures.append(_picture(title, image, scored.result.detections))
        return pictures


def _picture(title: str, image: Image, detections: Detections | None) -> Picture:
    size = image.shape[1], image.shape[0]
    small = Letterbox.fit(size, _PICTURE_SIDE).content
    canvas = cv2.resize(image, small, interpolation=cv2.INTER_AREA)
    if detections is not None:
        gain = np.float32(_PICTURE_SIDE / max(size))
        draw_boxes(canvas, replace(detections, xyxy=detections.xyxy * gain), scale=0.5)
    for quality in _JPEG_QUALITIES:
        jpeg = cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if len(jpeg) <= _PICTURE_BYTES:
            break
    found = None if detections is None else tally(Counter(name for *_, name in detections))
    return Picture(title, base64.b64encode(jpeg.tobytes()).decode(), found)
