"""Stretches of a recording in which a camera could not be trusted."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from degman_core.camera.gate import SLACK, Verdict
from degman_core.camera.scoring import Scored
from degman_core.config import GateSettings
from degman_core.frames import Source
from degman_core.results import Fault, Level, State

# From harmless to worst. Unsafe is last, as every recording starts stale.
RANKED_STATES = (State.NOMINAL, State.DEGRADED, State.STALE, State.UNSAFE)
# A recorder takes a moment to find its topics, and to stop.
_GRACE = 2.0
_LASTING = 2.0
_NAMES = {
    Fault.NO_FRAMES: "no frames",
    Fault.UNUSABLE: "unusable frames",
    Fault.LATE: "late frames",
}
_NOT_THE_CAMERAS = (Fault.DEGRADED, Fault.UNSETTLED, Fault.INFERENCE)


class Cause(NamedTuple):
    fault: Fault
    # The frame's regime, where the fault is in the picture.
    regime: str = ""

    def __str__(self) -> str:
        return self.regime or _NAMES.get(self.fault, str(self.fault))

    @property
    def for_workshop(self) -> bool:
        """Soiling, defocus, a broken stream or a turned mount, and not weather or light."""
        return self.fault not in _NOT_THE_CAMERAS or self.regime == "blur"


NO_FRAMES, _FROZEN = Cause(Fault.NO_FRAMES), Cause(Fault.FROZEN)


def badness(scored: Scored) -> tuple[float, float]:
    """Orders frames: by their soiled share where that is their fault, and then by S_deg."""
    if (result := scored.result) is None:
        return 0.0, 0.0
    soiled = result.fault == Fault.SOILED or scored.needs_cleaning
    return (result.soiled_share or 0.0) * soiled, result.s_deg


@dataclass
class Episode:
    """From the first bad frame to the last, in seconds from the recording's start."""

    start: float
    end: float
    first_frame: int
    last_frame: int
    state: State = State.NOMINAL
    bad_frames: int = 0
    # Seconds of each cause, and its worst frame with that frame's number.
    causes: Counter[Cause] = field(default_factory=Counter)
    examples: dict[Cause, tuple[int, Scored]] = field(default_factory=dict)
    # Each bad second, weighted by the share of detections that it is estimated to have lost.
    lost_seconds: float = 0.0
    least_retention: float = 1.0
    peak_s_deg: float | None = None
    peak_soiled_share: float | None = None
    # The gate was open before it.
    closed_the_gate: bool = False
    # The longest run of seconds with only causes for the workshop.
    longest_run: float = 0.0

    @property
    def cause(self) -> Cause:
        return self.causes.most_common(1)[0][0]

    @property
    def worst_frame(self) -> int:
        return self.examples[self.cause][0]

    @property
    def worst(self) -> Scored:
        return self.examples[self.cause][1]

    @property
    def mendable(self) -> Counter[Cause]:
        """In fog or at night, stray frames pass for blurred or soiled. They count as weather."""
        ours = {cause: seconds for cause, seconds in self.causes.items() if cause.for_workshop}
        seen = sum(seconds for cause, seconds in ours.items() if cause.regime)
        weather = sum(s for cause, s in self.causes.items() if cause.regime and cause not in ours)
        believed = seen > weather or self.longest_run >= _LASTING
        return Counter({cause: s for cause, s in ours.items() if believed or not cause.regime})

    @property
    def workshop_seconds(self) -> float:
        return self.mendable.total()


class EpisodeFinder:
    """Bad frames within the gate's recovery time of each other, if its state left nominal."""

    def __init__(self, gate: GateSettings, source: Source) -> None:
        self._gate, self._span = gate, source.span
        # The latest spacing of frames. A source's mean rate would count its gaps too.
        self._period = min(1 / source.rate, gate.timeout)
        self.frames, self.now, self.first_stamp = 0, 0.0, 0.0
        self._latest: tuple[Scored, Verdict] | None = None
        self._was_nominal = False
        self._fresh_until = 0.0
        # When the latest run of causes for the workshop began and ended.
        self._run = (0.0, 0.0)
        self._open: Episode | None = None
        self._ended: list[Episode] = []

    def add(self, scored: Scored, verdict: Verdict) -> list[Episode]:
        """Returns the episodes that are now known to be over."""
        if not self.frames:
            self.first_stamp = self._span[0] if self._span else scored.frame.stamp
        time = max(scored.frame.stamp - self.first_stamp, self.now)
        if self._latest is not None:
            self._settle(*self._latest, time, self._gate.timeout)
        elif time > _GRACE:
            self._note(scored, NO_FRAMES, State.STALE, 0.0, time)
        self._latest, self.now, self.frames = (scored, verdict), time, self.frames + 1
        ended, self._ended = self._ended, []
        return ended

    def finish(self, whole: bool = True) -> list[Episode]:
        """`now` becomes the recording's length. What was not read is not the camera's fault."""
        if self._latest is not None:
            end = self._span[1] - self.first_stamp if self._span and whole else 0.0
            end = end if end > self.now + _GRACE else self.now + self._period
            self._settle(*self._latest, end, _GRACE)
            self.now = end
        self._close()
        return self._ended

    def _settle(self, scored: Scored, verdict: Verdict, until: float, patience: float) -> None:
        """Count the latest frame, now that it is known how long it stood for."""
        start = self.now
        gap = until - start > max(patience, self._period) + SLACK
        self._period = self._period if gap else until - start
        end = start + self._period
        closes = self._was_nominal and verdict.state != State.NOMINAL
        # Whatever closes the gate is an episode, also if no frame shows it.
        otherwise = Cause(verdict.fault) if closes and not self._open else None
        if cause := self._cause(scored, verdict, end) or otherwise:
            if cause == _FROZEN:
                # The gate takes a while to be sure.
                start = max(self._fresh_until, self._open.end if self._open else 0)
            self._note(scored, cause, _state_for(cause, scored, verdict), start, end)
        if closes and self._open:
            self._open.closed_the_gate = True
            self._open.state = max(self._open.state, verdict.state, key=RANKED_STATES.index)
        if gap:
            self._note(scored, NO_FRAMES, State.STALE, end, until)
        self._was_nominal = verdict.state == State.NOMINAL
        self._fresh_until = self._fresh_until if scored.repeated and not gap else until
        if self._open and until - self._open.end > self._gate.recovery + SLACK:
            self._close()

    def _cause(self, scored: Scored, verdict: Verdict, end: float) -> Cause | None:
        if scored.frame.awaited and end <= _GRACE:
            return None
        if scored.problem or (result := scored.result) is None:
            return Cause(scored.problem.fault if scored.problem else Fault.INFERENCE)
        if scored.repeated and verdict.fault == Fault.FROZEN:
            return _FROZEN
        if result.level != Level.NOMINAL:
            return Cause(result.fault, result.regime)
        holds_it_closed = result.s_deg > self._gate.release_ratio * result.threshold
        return (
            Cause(Fault.UNSETTLED) if holds_it_closed and verdict.state != State.NOMINAL else None
        )

    def _close(self) -> None:
        episode, self._open = self._open, None
        if episode is None or episode.state == State.NOMINAL:
            return
        # The gate is closed at the start anyway, which makes no episode of a blip there.
        enough = episode.bad_frames >= min(self._gate.bad_frames, self.frames)
        if enough or episode.closed_the_gate or episode.causes.keys() & {NO_FRAMES, _FROZEN}:
            self._ended.append(episode)

    def _note(self, scored: Scored, cause: Cause, state: State, start: float, end: float) -> None:
        index, result = max(self.frames - 1, 0), scored.result
        episode = self._open = self._open or Episode(start, end, index, index)
        episode.end, episode.last_frame = end, index
        episode.state = max(episode.state, state, key=RANKED_STATES.index)
        episode.bad_frames += cause != NO_FRAMES
        episode.causes.update({cause: end - start})
        if cause.for_workshop:
            self._run = (self._run[0] if start <= self._run[1] + SLACK else start, end)
            episode.longest_run = max(episode.longest_run, end - self._run[0])
        in_the_picture = cause.regime or cause.fault == Fault.UNSETTLED
        retention = result.retention if result and in_the_picture else 0.0
        episode.lost_seconds += (end - start) * (1 - retention)
        episode.least_retention = min(episode.least_retention, retention)
        if cause not in episode.examples or badness(scored) > badness(episode.examples[cause][1]):
            episode.examples[cause] = (index, scored)
        if result is not None:
            episode.peak_s_deg = max(episode.peak_s_deg or 0.0, result.s_deg)
            if result.soiled_share is not None:
                episode.peak_soiled_share = max(episode.peak_soiled_share or 0, result.soiled_share)


def _state_for(cause: Cause, scored: Scored, verdict: Verdict) -> State:
    """The gate's state; while that is stale for another reason, as at the start, the frame's."""
    if verdict.state == State.STALE and verdict.fault != cause.fault:
        return State(scored.level.value)
    return verdict.state
