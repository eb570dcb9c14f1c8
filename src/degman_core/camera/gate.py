"""The safety gate: a state machine over frames. It reads no clock; it is handed the time."""

import math
from collections import deque
from typing import NamedTuple

from degman_core.config import GateSettings
from degman_core.results import Fault, Level, Problem, Result, State

# Stamps near 1e9 s are only this exact.
SLACK = 1e-6
REPEATS = Problem(Fault.FROZEN, "the camera repeats its frames")
_NO_FRAME_YET = Problem(Fault.STARTING, "no frame yet")
_UNSETTLED = Problem(Fault.UNSETTLED, "S_deg has not settled below the threshold")
# Faults that keep coming, but too thinly for one window, are counted over this many.
_LONG_WINDOWS = 4


class Verdict(NamedTuple):
    state: State
    safe: bool
    # Empty while nominal.
    cause: str
    fault: Fault = Fault.NONE

    @classmethod
    def stale(cls, problem: Problem) -> "Verdict":
        return cls(State.STALE, False, problem.cause, problem.fault)


class _Latch:
    """Trips at once, and lets go only after an unbroken calm."""

    def __init__(self, tripped: bool) -> None:
        self.tripped, self.problem = tripped, _NO_FRAME_YET
        self._calm_since: float | None = None

    def trip(self, problem: Problem) -> None:
        self.tripped, self.problem, self._calm_since = True, problem, None

    def disturb(self) -> None:
        self._calm_since = None

    def calm(self, now: float, recovery: float) -> None:
        if self._calm_since is None:
            self._calm_since = now
        if now - self._calm_since >= recovery - SLACK:
            self.tripped = False


class _Counter:
    """A latch that trips on too many bad frames."""

    def __init__(self, tripped: bool) -> None:
        self.latch = _Latch(tripped)
        self._recent: deque[bool] = deque()

    def count(self, bad: bool, settings: GateSettings, sustained: int) -> bool:
        """Whether this frame makes too many, in the window or over the long one."""
        self._recent.appendleft(bad)
        while len(self._recent) > _LONG_WINDOWS * settings.window:
            self._recent.pop()
        if not bad:
            return False
        self.latch.disturb()
        latest = [*self._recent][: settings.window]
        return sum(latest) >= settings.bad_frames or sum(self._recent) >= sustained

    def calm(self, now: float, settings: GateSettings) -> None:
        was_tripped = self.latch.tripped
        self.latch.calm(now, settings.recovery)
        # One odd frame after a recovery is not added to the fault before it.
        if was_tripped and not self.latch.tripped:
            self._recent = deque([*self._recent][: settings.window])


class Gate:
    """One camera's gate. Times are seconds on any clock that does not run backwards."""

    def __init__(self, settings: GateSettings | None = None) -> None:
        self.settings = settings or GateSettings()
        # Why it hears of no frames, if that is not the camera's fault.
        self.hindrance: Problem | None = None
        self._last_usable = self._last_heard = -math.inf
        self._why_unusable: Problem | None = None
        # Unsafe has its own latch, so that it has hysteresis too where degraded counts as safe.
        self._stale, self._unsafe, self._degraded = _Latch(True), _Counter(False), _Counter(True)

    def observe(self, now: float, result: Result, repeated: bool = False) -> Verdict:
        """Count a scored frame. A repeated one can close the gate, but cannot hold it open."""
        if not math.isfinite(result.s_deg + result.threshold):
            return self.fail(now, "S_deg is not a number", Fault.INFERENCE)
        self._expire(now)
        repeated = repeated and not self.settings.allow_repeats
        if result.level != Level.NOMINAL or not repeated:
            self._count(result.level, Problem(result.fault, result.regime))
        self._last_heard, self._why_unusable = now, REPEATS if repeated else None
        if repeated:
            return self.verdict(now)
        if now < self._last_usable:
            self._go_stale(Problem(Fault.LATE, "time ran backwards"))
        self._last_usable = now
        self._stale.calm(now, self.settings.recovery)
        if result.level != Level.UNSAFE:
            self._unsafe.calm(now, self.settings)
        release = self.settings.release_ratio * result.threshold
        if result.level == Level.NOMINAL and result.s_deg <= release:
            self._degraded.calm(now, self.settings)
        else:
            self._degraded.latch.disturb()
        return self.verdict(now)

    def fail(self, now: float, cause: str, fault: Fault = Fault.UNUSABLE) -> Verdict:
        """Count a frame that could not be decoded, scored or trusted."""
        self.withhold(now, problem := Problem(fault, cause))
        self._count(Level.UNSAFE, problem)
        return self.verdict(now)

    def withhold(self, now: float, problem: Problem) -> Verdict:
        """Hear of a frame that is neither good nor bad. The gate closes if no others come."""
        self._last_heard, self._why_unusable = now, problem
        self._stale.disturb()
        return self.verdict(now)

    def verdict(self, now: float) -> Verdict:
        """The state at this moment. Call it between frames too: silence closes the gate."""
        if self._expire(now):
            return Verdict.stale(self._stale.problem)
        if self._unsafe.latch.tripped:
            fault, cause = self._unsafe.latch.problem
            return Verdict(
                State.STALE if fault == Fault.FROZEN else State.UNSAFE, False, cause, fault
            )
        if self._stale.tripped:
            fault, cause = self._stale.problem
            cause = "starting" if fault == Fault.STARTING else f"recovering: {cause}"
            return Verdict(State.STALE, False, cause, fault)
        if self._degraded.latch.tripped:
            fault, cause = self._degraded.latch.problem
            return Verdict(State.DEGRADED, self.settings.allow_degraded, cause, fault)
        return Verdict(State.NOMINAL, True, "")

    def _expire(self, now: float) -> bool:
        limit = self.settings.timeout + SLACK
        # Written so that a time of NaN counts as expired.
        if now - self._last_usable <= limit:
            return False
        silence = Problem(Fault.NO_FRAMES, f"no frame for over {self.settings.timeout:g} s")
        if self._last_heard == -math.inf:
            silence = _NO_FRAME_YET
        heard = self._why_unusable if now - self._last_heard <= limit else None
        self._go_stale(heard or self.hindrance or silence)
        return True

    def _go_stale(self, problem: Problem) -> None:
        self._stale.trip(problem)
        self._degraded.latch.trip(_UNSETTLED)
        self._unsafe.latch.disturb()

    def _count(self, level: Level, problem: Problem) -> None:
        settings = self.settings
        if self._degraded.count(level != Level.NOMINAL, settings, 2 * settings.bad_frames):
            self._degraded.latch.trip(problem)
        if self._unsafe.count(level == Level.UNSAFE, settings, settings.bad_frames + 1):
            self._unsafe.latch.trip(problem)
