"""Stretches of a recording in which a camera could not be trusted."""

from collections import Counter
from dataclasses import dataclass, field

from degman_core.camera.gate import REPEATS, SLACK, Verdict
from degman_core.config import GateSettings
from degman_core.frames import Source
from degman_core.results import State
from degman_core.watch import Scored

NO_FRAMES, FROZEN, UNUSABLE = "no frames", "frozen", "unusable frames"
# From harmless to worst. Unsafe is last, as every recording starts stale.
RANKED_STATES = (State.NOMINAL, State.DEGRADED, State.STALE, State.UNSAFE)
# A recorder takes a moment to find its topics, and to stop.
_GRACE = 2.0


@dataclass
class Episode:
    """From the first bad frame to the last, in seconds from the recording's start."""

    start: float
    end: float
    first_frame: int
    last_frame: int
    worst_frame: int
    # The frame with the highest S_deg, or the first where none has one.
    worst: Scored
    state: State = State.NOMINAL
    bad_frames: int = 0
    # Seconds of each cause.
    causes: Counter[str] = field(default_factory=Counter)
    # Each bad second, weighted by the share of detections that it is estimated to have lost.
    lost_seconds: float = 0.0
    least_retention: float = 1.0

    @property
    def cause(self) -> str:
        return self.causes.most_common(1)[0][0]

    @property
    def peak_s_deg(self) -> float | None:
        return self.worst.result.s_deg if self.worst.result else None


class EpisodeFinder:
    """Bad frames within the gate's recovery time of each other, if its state left nominal."""

    def __init__(self, gate: GateSettings, source: Source) -> None:
        self._gate, self._span = gate, source.span
        # The latest spacing of frames. A source's mean rate would count its gaps too.
        self._period = min(1 / source.rate, gate.timeout)
        self.frames, self.now, self.first_stamp = 0, 0.0, 0.0
        self._latest: tuple[Scored, Verdict] | None = None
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
            self._note(scored, NO_FRAMES, State.STALE, 0.0, time, 0.0)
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
        start, result = self.now, scored.result
        gap = until - start > max(patience, self._period) + SLACK
        self._period = self._period if gap else until - start
        end = start + self._period
        if verdict.state == State.STALE and verdict.cause == REPEATS:
            # The gate takes its timeout to be sure.
            since = max(start - self._gate.timeout, self._open.end if self._open else 0)
            self._note(scored, FROZEN, State.STALE, since, end, 0.0)
        elif result is None:
            self._note(scored, UNUSABLE, _closed_at(scored, verdict), start, end, 0.0)
        elif result.level != State.NOMINAL:
            state = _closed_at(scored, verdict)
            self._note(scored, result.regime, state, start, end, result.retention)
        if gap:
            self._note(scored, NO_FRAMES, State.STALE, end, until, 0.0)
        if self._open and until - self._open.end > self._gate.recovery + SLACK:
            self._close()

    def _close(self) -> None:
        episode, self._open = self._open, None
        if episode is None or episode.state == State.NOMINAL:
            return
        # The gate is closed at the start anyway, which makes no episode of a blip there.
        enough = episode.bad_frames >= min(self._gate.bad_frames, self.frames)
        if enough or episode.causes.keys() & {NO_FRAMES, FROZEN}:
            self._ended.append(episode)

    def _note(
        self, scored: Scored, cause: str, state: State, start: float, end: float, retention: float
    ) -> None:
        index = max(self.frames - 1, 0)
        episode = self._open = self._open or Episode(start, end, index, index, index, scored)
        episode.end, episode.last_frame = end, index
        episode.state = max(episode.state, state, key=RANKED_STATES.index)
        episode.bad_frames += cause != NO_FRAMES
        episode.causes.update({cause: end - start})
        episode.lost_seconds += (end - start) * (1 - retention)
        episode.least_retention = min(episode.least_retention, retention)
        if scored.result and scored.result.s_deg > (episode.peak_s_deg or 0):
            episode.worst_frame, episode.worst = index, scored


def _closed_at(scored: Scored, verdict: Verdict) -> State:
    """The gate's state; while that is stale, as it is at the start, the frame's own level."""
    return scored.level if verdict.state == State.STALE else verdict.state
