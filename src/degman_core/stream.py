"""Faults that no single frame shows: a camera that repeats itself, and frames that fall behind."""

import math
import statistics
import zlib
from collections import deque

import numpy as np

from degman_core.frames.frame import Image

# Drivers that hang replay their ring of buffers. A longer loop is taken for a looping recording.
LONGEST_LOOP = 8
_SAMPLED_BYTES = 1 << 18
_LAG_MEMORY = 10.0
_REORDERING = 0.25


class RepeatDetector:
    """A still scene differs from frame to frame by its noise; a frozen camera's bytes do not."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=LONGEST_LOOP)
        self._previous_was_seen = False

    def is_repeat(self, data: Image) -> bool:
        flat = data.reshape(-1)
        # An odd stride does not fall into step with the rows.
        fingerprint = zlib.crc32(
            np.ascontiguousarray(flat[:: len(flat) // _SAMPLED_BYTES | 1]).data
        )
        seen = fingerprint in self._recent
        repeat = seen and (self._previous_was_seen or fingerprint == self._recent[-1])
        self._recent.append(fingerprint)
        self._previous_was_seen = seen
        return repeat


class LagTracker:
    """How much further behind its stamp a frame arrives than frames recently did.

    The two clocks need not agree: only the change in their difference counts.
    """

    def __init__(self) -> None:
        self._first_stamp = self._last_stamp = math.inf
        self._latest: deque[float] = deque(maxlen=3)
        # (arrival, lag) with rising lags, so that the first is the least.
        self._least: deque[tuple[float, float]] = deque()

    def extra_lag(self, arrival: float, stamp: float) -> float:
        if stamp == 0:
            return 0.0
        # A recording that loops goes back to its start. Any other step back is lateness.
        if stamp < self._last_stamp - _REORDERING and stamp < self._first_stamp + 2 * _REORDERING:
            self._first_stamp = stamp
            self._latest.clear()
            self._least.clear()
        self._last_stamp = stamp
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
