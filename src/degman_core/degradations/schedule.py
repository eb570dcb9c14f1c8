"""Faults that come and go at set times, for testing how a stack reacts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from degman_core.degradations.catalogue import MAX_SEVERITY, OPERATORS, degrade
from degman_core.errors import DegmanError
from degman_core.frames.frame import Frame
from degman_core.frames.source import Source

_STREAM_FAULTS = ("drop", "freeze")
_NUMBER = r"(\d+\.?\d*)"
_EPISODE = re.compile(rf"(\w+)(?::{_NUMBER})?@{_NUMBER}-{_NUMBER}")


@dataclass(frozen=True)
class Episode:
    """Times are seconds from the source's first frame."""

    fault: str
    severity: float
    start: float
    end: float

    @classmethod
    def parse(cls, text: str) -> "Episode":
        match = _EPISODE.fullmatch(text.strip())
        if match is None:
            raise DegmanError(f"'{text}' is not NAME[:SEVERITY]@START-END, such as fog:4@2-5")
        episode = cls(match[1], float(match[2] or 4), float(match[3]), float(match[4]))
        if episode.fault not in (known := [*_STREAM_FAULTS, *OPERATORS]):
            raise DegmanError(
                f"unknown degradation '{episode.fault}'; choose from {', '.join(known)}"
            )
        if episode.severity > MAX_SEVERITY or episode.start >= episode.end:
            raise DegmanError(
                f"'{text}' needs a severity up to {MAX_SEVERITY} and a start before its end"
            )
        return episode


def with_schedule(source: Source, schedule: Sequence[str]) -> Source:
    episodes = [Episode.parse(text) for text in schedule]
    return replace(source, read=lambda: _degraded(source, episodes))


def _degraded(source: Source, episodes: list[Episode]) -> Iterator[Frame]:
    first = previous = None
    for index, frame in enumerate(source):
        first = frame.stamp if first is None else first
        active = {n: e for n, e in enumerate(episodes) if e.start <= frame.stamp - first < e.end}
        faults = {episode.fault for episode in active.values()}
        if "drop" in faults:
            continue
        image = frame.image
        for number, episode in active.items():
            if image is not None and episode.fault in OPERATORS:
                # Dirt and fog stay where they are; noise and snow do not.
                moving = OPERATORS[episode.fault].regime in {"noise", "dark"} or episode.fault in {
                    "rain",
                    "snow",
                }
                rng = np.random.default_rng([number, index * moving])
                image = degrade(image, episode.fault, episode.severity, rng)
        previous = previous if "freeze" in faults and previous is not None else image
        yield replace(frame, image=previous)
