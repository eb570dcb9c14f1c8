"""Values over time, reduced to a fixed number of columns for drawing."""

from array import array
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.episodes import RANKED_STATES
from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.results import State

_SERIES = ("time", "state", "s_deg", "threshold", "loss", "soiled", "milliseconds", "boxes")
_TICK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


class View(NamedTuple):
    """A stretch of time. Each column holds the highest value in it, so no spike is lost."""

    start: float
    end: float
    columns: dict[str, NDArray[Any]]

    @property
    def width(self) -> int:
        return len(self.columns["state"])

    def percent(self, time: float) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 3)

    def bands(self) -> list[tuple[State, int, int]]:
        """Each run of one state, with its first column and its length."""
        bands, left = [], 0
        ranks = np.nan_to_num(self.columns["state"], nan=RANKED_STATES.index(State.STALE))
        for rank, run in groupby(ranks.astype(int)):
            bands.append((RANKED_STATES[rank], left, length := len([*run])))
            left += length
        return bands

    def path(self, name: str, top: float, downwards: bool = False) -> str:
        """SVG path data in a box of `width` by 100, with gaps where there is no value."""
        depths = 100 * np.clip(self.columns[name] / top, 0, 1)
        steps, left, command = [], 0, "M"
        for depth, run in groupby((depths if downwards else 100 - depths).round(1).tolist()):
            length = len([*run])
            if np.isnan(depth):
                command = "M"
            else:
                steps.append(f"{command}{left + 0.5} {depth:g}")
                steps.append(f"h{length - 1}")
                command = "L"
            left += length
        return "".join(steps)

    def ticks(self, most: int) -> list[float]:
        span = self.end - self.start
        step = next(
            (s for s in _TICK_STEPS if span / s <= most), 3600 * (span // (3600 * most) + 1)
        )
        return [step * n for n in range(int(np.ceil(self.start / step)), int(self.end / step) + 1)]


class Timeline:
    def __init__(self, hold: float) -> None:
        """A frame's values hold until the next frame, or for `hold` seconds at most."""
        self._hold = hold
        self._series = {name: array("d") for name in _SERIES}

    def add(self, time: float, scored: Scored, verdict: Verdict) -> None:
        values = [time, RANKED_STATES.index(verdict.state), *[np.nan] * 6]
        if result := scored.result:
            scores = (result.s_deg, result.threshold, 1 - result.retention)
            soiled = np.nan if result.soiled_share is None else result.soiled_share
            boxes = len(result.detections) if result.detected else np.nan
            values[2:] = (*scores, soiled, 1000 * scored.seconds, boxes)
        for series, value in zip(self._series.values(), values, strict=True):
            series.append(value)

    def values(self, name: str) -> NDArray[Any]:
        return np.frombuffer(self._series[name])

    def view(self, start: float, end: float, width: int) -> View:
        times, edges = self.values("time"), np.linspace(start, end, width + 1)
        # A column takes the frames in it, and the one that was in force when it began.
        firsts = (np.searchsorted(times, edges[:-1], "right") - 1).clip(0)
        stops = np.searchsorted(times, edges[1:], "left")
        firsts += edges[:-1] - times[firsts] > self._hold
        bounds = np.column_stack([firsts, stops]).ravel()
        columns = {}
        for name in _SERIES[1:]:
            highest = np.fmax.reduceat(np.append(self.values(name), np.nan), bounds)[::2]
            columns[name] = np.where(firsts < stops, highest, np.nan)
        return View(start, end, columns)


def clock(seconds: float) -> str:
    """Such as 0:07.5, 12:03 or 1:02:03."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    text = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{text}:{tenths / 10:04.1f}".removesuffix(".0")
