"""The safety gate: a state machine over frames. It reads no clock; it is handed the time."""

import math
from collections import deque
from typing import NamedTuple

from degman_core.config import GateSettings
from degman_core.results import Result, State

# Stamps near 1e9 s are only this exact.
SLACK = 1e-6
NO_FRAME_YET = "no frame yet"
NO_FRAME_FOR = "no frame for over"
REPEATS = "the camera repeats its frames"


class Verdict(NamedTuple):
    state: State
    safe: bool
    # Empty while nominal.
    cause: str


class _Latch:
    """Trips at once, and lets go only after an unbroken calm."""

    def __init__(self, tripped: bool) -> None:
        self.tripped = tripped
        self.cause = NO_FRAME_YET
        self._calm_since: float | None = None

    def trip(self, cause: str) -> None:
        self.tripped, self.cause, self._calm_since = True, cause, None

    def disturb(self) -> None:
        self._calm_since = None

    def calm(self, now: float, recovery: float) -> None:
        if self._calm_since is None:
            self._calm_since = now
        if now - self._calm_since >= recovery - SLACK:
            self.tripped = False


class Gate:
    """One camera's gate. Times are seconds on any clock that does not run backwards."""

    def __init__(self, settings: GateSettings | None = None) -> None:
        self.settings = settings or GateSettings()
        self._levels: deque[State] = deque()
        self._last_usable = -math.inf
        self._why_unusable = NO_FRAME_YET
        # Unsafe has its own latch, so that it has hysteresis too where degraded counts as safe.
        self._stale, self._unsafe, self._degraded = _Latch(True), _Latch(False), _Latch(True)

    def observe(self, now: float, result: Result, repeated: bool = False) -> Verdict:
        """Count a scored frame. A repeated one can close the gate, but cannot hold it open."""
        if not math.isfinite(result.s_deg + result.threshold):
            return self.fail(now, "S_deg is not a number")
        self._expire(now)
        self._count(result.level, result.regime)
        if repeated and not self.settings.allow_repeats:
            self._why_unusable = REPEATS
            return self.verdict(now)
        if now < self._last_usable:
            self._go_stale("time ran backwards")
        self._last_usable, self._why_unusable = now, ""
        recovery = self.settings.recovery
        self._stale.calm(now, recovery)
        if result.level != State.UNSAFE:
            self._unsafe.calm(now, recovery)
        if (
            result.level == State.NOMINAL
            and result.s_deg <= self.settings.release_ratio * result.threshold
        ):
            self._degraded.calm(now, recovery)
        else:
            self._degraded.disturb()
        return self.verdict(now)

    def fail(self, now: float, cause: str) -> Verdict:
        """Count a frame that could not be decoded, scored or trusted."""
        self._why_unusable = cause
        self._stale.disturb()
        self._count(State.UNSAFE, cause)
        return self.verdict(now)

    def verdict(self, now: float) -> Verdict:
        """The state at this moment. Call it between frames too: silence closes the gate."""
        if self._expire(now):
            return Verdict(State.STALE, False, self._stale.cause)
        if self._unsafe.tripped:
            return Verdict(State.UNSAFE, False, self._unsafe.cause)
        if self._stale.tripped:
            starting = self._stale.cause == NO_FRAME_YET
            return Verdict(
                State.STALE, False, "starting" if starting else f"recovering: {self._stale.cause}"
            )
        if self._degraded.tripped:
            return Verdict(State.DEGRADED, self.settings.allow_degraded, self._degraded.cause)
        return Verdict(State.NOMINAL, True, "")

    def _expire(self, now: float) -> bool:
        # Written so that a time of NaN counts as expired.
        expired = not now - self._last_usable <= self.settings.timeout + SLACK
        if expired:
            self._go_stale(self._why_unusable or f"{NO_FRAME_FOR} {self.settings.timeout:g} s")
        return expired

    def _go_stale(self, cause: str) -> None:
        self._stale.trip(cause)
        self._degraded.trip("S_deg has not settled below the threshold")
        self._unsafe.disturb()

    def _count(self, level: State, cause: str) -> None:
        self._levels.append(level)
        while len(self._levels) > self.settings.window:
            self._levels.popleft()
        if level == State.NOMINAL:
            return
        self._degraded.disturb()
        if len(self._levels) - self._levels.count(State.NOMINAL) >= self.settings.bad_frames:
            self._degraded.trip(cause)
        if level == State.UNSAFE:
            self._unsafe.disturb()
            if self._levels.count(State.UNSAFE) >= self.settings.bad_frames:
                self._unsafe.trip(cause)
