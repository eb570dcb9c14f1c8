"""Frames that fall behind."""

import math
import statistics
from collections import deque
from typing import NamedTuple

from degman_core.config import GateSettings
from degman_core.results import Fault, Problem

_LAG_MEMORY = 10.0
REORDERING = 0.25
_OPENING_STAMPS = 5
# Stamps this close to the clock are a live camera's, not a recording's.
_LIVE_SECONDS = 60.0


class Stamps(NamedTuple):
    """In seconds: a frame's own, and the clock's that it is meant to be compared with."""

    frame: float
    clock: float
    simulated: bool = False


class LatenessCheck:
    def __init__(self) -> None:
        # One for the steady clock and one for simulated time.
        self._trackers, self._live = {False: LagTracker(), True: LagTracker()}, False

    def observe(self, now: float, stamps: Stamps, limits: GateSettings) -> Problem | None:
        age = abs(stamps.clock - stamps.frame)
        self._live = self._live or (not stamps.simulated and age < _LIVE_SECONDS)
        # A simulation may run at any speed, so there its own clock is the measure.
        ticking = stamps.simulated and stamps.clock > 0
        arrival = stamps.clock if ticking else now
        extra = self._trackers[ticking].extra_lag(arrival, stamps.frame, self._live)
        if limits.max_age and not age <= limits.max_age:
            why = f"their stamps are over {limits.max_age:g} s from the clock"
        elif extra > limits.max_extra_lag:
            why = f"their lag grew by over {limits.max_extra_lag:g} s"
        else:
            return None
        return Problem(Fault.LATE, f"frames are late: {why}")


class LagTracker:
    """How much further behind its stamp a frame arrives than frames recently did.

    The two clocks need not agree: only the change in their difference counts.
    """

    def __init__(self) -> None:
        self._opening_stamps: list[float] = []
        self._newest = -math.inf
        self._latest: deque[float] = deque(maxlen=3)
        # (arrival, lag) with rising lags, so that the first is the least.
        self._least: deque[tuple[float, float]] = deque()

    def extra_lag(self, arrival: float, stamp: float, live: bool = False) -> float:
        """`live` says that the stream's stamps have been close to the current time."""
        if stamp == 0:
            return 0.0
        if self._has_looped(stamp, live) or (self._least and arrival < self._least[-1][0]):
            self._opening_stamps, self._newest = [], stamp
            self._latest.clear()
            self._least.clear()
        self._newest = max(self._newest, stamp)
        if len(self._opening_stamps) < _OPENING_STAMPS:
            self._opening_stamps.append(stamp)
        lag = arrival - stamp
        self._latest.append(lag)
        # The median keeps one wild stamp from setting the standard.
        typical = statistics.median_high(self._latest)
        while self._least and self._least[-1][1] >= typical:
            self._least.pop()
        self._least.append((arrival, typical))
        while self._least[0][0] < arrival - _LAG_MEMORY:
            self._least.popleft()
        return max(lag - self._least[0][1], 0.0)

    def _has_looped(self, stamp: float, live: bool) -> bool:
        """A recording returns to its start, perhaps a missed one. Other steps are lateness."""
        if stamp > self._newest - REORDERING:
            return False
        return stamp in self._opening_stamps or (not live and stamp < self._opening_stamps[0])
