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
_OPENING_STAMPS = 5


class RepeatDetector:
    """A still scene differs from frame to frame by its noise; a frozen camera's bytes do not."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=LONGEST_LOOP)
        self._distance = 0

    def is_repeat(self, data: Image) -> bool:
        flat = data.reshape(-1)
        # An odd stride does not fall into step with the rows.
        fingerprint = zlib.crc32(
            np.ascontiguousarray(flat[:: len(flat) // _SAMPLED_BYTES | 1]).data
        )
        distance = self._recent.index(fingerprint) + 1 if fingerprint in self._recent else 0
        # Footage that is played back and forth moves away from its turning point; a loop does not.
        receding = 0 < self._distance == distance - 2
        self._recent.appendleft(fingerprint)
        self._distance = distance
        return distance > 0 and not receding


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
        if stamp > self._newest - _REORDERING:
            return False
        return stamp in self._opening_stamps or (not live and stamp < self._opening_stamps[0])
