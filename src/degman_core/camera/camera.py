"""One camera over time. The node, `run`, `scan`, `bench` and `watch` all drive this."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.cleaning import CleaningCheck
from degman_core.camera.freezes import FreezeCheck
from degman_core.camera.gate import REPEATS, Gate, Verdict
from degman_core.camera.lag import REORDERING, LatenessCheck, Stamps
from degman_core.camera.repeats import ExactRepeats, Repeat
from degman_core.camera.scoring import Scored
from degman_core.camera.tracks import Tracker
from degman_core.config import FrameSettings, GateSettings
from degman_core.results import Fault, Level, Problem, Result

_FROZEN = Problem(Fault.FROZEN, "the picture is frozen, in whole or in part")
_STALLED = Problem(Fault.INFERENCE, "inference does not return in time")


class Arrival(NamedTuple):
    """What is known of a frame before it is decoded."""

    number: int
    time: float
    # The time of its scene, for tracks.
    stamp: float
    # Whether it is the detector's turn.
    detect: bool
    lateness: Problem | None
    # It, or a frame that it replaced, was sent before.
    replayed: bool


class Camera:
    """Call `arrive` for every frame, and `count` for those that get scored, in order.

    It is not safe for two threads at once.
    """

    def __init__(self, frames: FrameSettings, gate: GateSettings | None = None) -> None:
        self.frames, self.gate = frames, Gate(gate)
        self.needs_cleaning = False
        self._lateness, self._cleaning, self._tracker = LatenessCheck(), CleaningCheck(), Tracker()
        self._bytes, self._freezes, self._stamp = ExactRepeats(), FreezeCheck(), -math.inf
        self._arrivals, self._detector_due = 0, -math.inf
        # For each frame that is not counted yet, when a silence becomes the fault of inference.
        self._overdue: dict[int, float] = {}
        self._arrived, self._was_nominal = -math.inf, False

    def arrive(
        self,
        now: float,
        stamps: Stamps | None = None,
        data: NDArray[Any] | None = None,
        replaces: Arrival | None = None,
    ) -> Arrival:
        """Under overload a frame `replaces` one that is dropped. `data` shows loops in those."""
        self._arrivals += 1
        timeout = self.gate.settings.timeout
        # Inference is the cause only once it has taken longer than the camera did.
        due, self._arrived = now + min(max(now - self._arrived, timeout / 4), timeout), now
        self._overdue[self._arrivals] = self._overdue.pop(replaces.number, due) if replaces else due
        replayed = data is not None and self._bytes.observe(data) == Repeat.OLDER
        return Arrival(
            self._arrivals,
            now,
            (stamps.frame if stamps else 0) or now,
            self._is_detectors_turn(now) or bool(replaces and replaces.detect),
            self._lateness.observe(now, stamps, self.gate.settings) if stamps else None,
            replayed or bool(replaces and replaces.replayed),
        )

    def count(self, arrival: Arrival, scored: Scored) -> tuple[Scored, Verdict]:
        """It counts at its arrival, so that a slow result does not pass for a fresh one."""
        now, result, problem = arrival.time, scored.result, scored.problem or arrival.lateness
        self._blame_inference(now)
        self._overdue = {n: due for n, due in self._overdue.items() if n > arrival.number}
        repeat, frozen = self._check_stream(arrival, scored)
        if problem and problem.fault == Fault.NO_FRAMES:
            verdict = self.gate.withhold(now, problem)
        elif problem or result is None:
            fault, cause = problem or _STALLED
            verdict = self.gate.fail(now, cause, fault)
        elif frozen or repeat == Repeat.OLDER:
            fault, cause = _FROZEN if repeat == Repeat.NONE else REPEATS
            verdict = self.gate.fail(now, cause, fault)
        else:
            verdict = self.gate.observe(now, result, repeat == Repeat.PREVIOUS)
        repeated = frozen or repeat != Repeat.NONE
        if result is not None:
            result = self._follow(arrival, result, not (problem or repeated))
        counted = Scored(
            scored.frame, result, problem, scored.seconds, repeated, self.needs_cleaning
        )
        return counted, verdict

    def verdict(self, now: float) -> Verdict:
        self._blame_inference(now)
        return self.gate.verdict(now)

    def _blame_inference(self, now: float) -> None:
        self.gate.hindrance = _STALLED if now > min(self._overdue.values(), default=now) else None

    def _is_detectors_turn(self, now: float) -> bool:
        if not self.frames.detect_rate:
            return True
        period = 1 / self.frames.detect_rate
        # A frame may be a little early, or jitter would halve the rate.
        if period / 4 < self._detector_due - now <= 2 * period:
            return False
        behind = now - self._detector_due
        self._detector_due = (self._detector_due if abs(behind) < period else now) + period
        return True

    def _check_stream(self, arrival: Arrival, scored: Scored) -> tuple[Repeat, bool]:
        """Whether the frame was sent before, and whether its picture is frozen."""
        result, frame = scored.result, scored.frame
        # An unsafe frame counts as bad anyway, under its own cause.
        if self.gate.settings.allow_repeats or result is None or scored.level == Level.UNSAFE:
            return Repeat.NONE, False
        if result.thumbnail is None:
            return Repeat.NONE, False
        # Sudden fog hides the motion that there was, and has a cause of its own.
        veiled = self._was_nominal and result.s_deg > 2 * result.threshold
        self._was_nominal = result.level == Level.NOMINAL
        if veiled or arrival.stamp < self._stamp - REORDERING:
            self._freezes.cut()
        self._stamp, soiling = arrival.stamp, result.soiling
        upright = None if soiling is None else np.rot90(soiling, -self.frames.rotate // 90)
        return self._freezes.observe(
            arrival.number, arrival.time, frame, result.thumbnail, upright, arrival.replayed
        )

    def _follow(self, arrival: Arrival, result: Result, fresh: bool) -> Result:
        if fresh:
            self.needs_cleaning = self._cleaning.observe(arrival.time, result, self.frames)
        if not (self.frames.track and result.detected):
            return result
        clear = fresh and result.level == Level.NOMINAL
        ids = self._tracker.update(arrival.stamp, arrival.time, result.detections, clear)
        return replace(result, detections=replace(result.detections, track_id=ids))
