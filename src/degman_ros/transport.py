"""What the middleware shows of a topic: lost messages, a second sender, and slow delivery."""

import math
import os
import statistics
import time
from collections.abc import Mapping
from typing import Any

from rclpy.utilities import get_rmw_implementation_identifier

from degman_ros.launching import profile_setting

# Seconds: two steps back this close together are two senders, which then count for a while.
_INTERLEAVED, _REMEMBERED = 2.5, 0.5
# Fast DDS's default shared memory holds a message of this size.
_LARGE = 512 * 1024
_SLOW, _TIMED_FRAMES = 0.010, 50


def remedy() -> str:
    if "fast" not in get_rmw_implementation_identifier():
        return "Give the middleware larger buffers, or read the camera's compressed topic."
    variable, profile = profile_setting(os.environ)
    return (
        f"Start the camera's driver, and degman, with {variable}="
        f"$(ros2 pkg prefix --share degman_ros)/config/{profile}"
    )


class Sequence:
    """Each publisher numbers its messages. Not every middleware passes the numbers on."""

    def __init__(self) -> None:
        self._last = 0
        self._stepped_back = self._interleaved = -math.inf

    def observe(self, now: float, info: Mapping[str, Any]) -> bool:
        """Whether the message before this one was lost, or came from another publisher."""
        last, self._last = self._last, info.get("publication_sequence_number") or 0
        # A driver that restarts steps back once.
        if 0 < self._last <= last:
            if now - self._stepped_back < _INTERLEAVED:
                self._interleaved = now
            self._stepped_back = now
        return bool(last) and self._last != last + 1

    def has_two_senders(self, now: float) -> bool:
        return now - self._interleaved < _REMEMBERED


class DeliveryTimes:
    def __init__(self) -> None:
        self._delays: list[float] = []
        self._complained = False

    def complaint(self, size: int, stamp: int, info: Mapping[str, Any]) -> str | None:
        """Once, if large frames are slow. Without a time of sending, the stamp stands for it."""
        if self._complained or size <= _LARGE:
            return None
        self._delays.append((time.time_ns() - (info.get("source_timestamp") or stamp)) / 1e9)
        if len(self._delays) < _TIMED_FRAMES:
            return None
        delay, self._delays = statistics.median(self._delays), []
        # More than a second is another clock, not a delay.
        self._complained = _SLOW < delay < 1
        text = f"frames of {size / 1e6:.1f} MB take {1000 * delay:.0f} ms to arrive. {remedy()}"
        return text if self._complained else None
