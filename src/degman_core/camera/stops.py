"""Motion that ends at once. A vehicle cannot stop within one frame, so that is a freeze.

It is judged half a second later, when it is clear that the picture has stayed where it was.
"""

from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.tiles import change, share, texture
from degman_core.frames.frame import Motion

# In seconds. Speeds are changes in grey levels per `_STEP`, measured over about that long.
_STEP, _SHORTEST_STEP, _HINDSIGHT = 0.1, 0.075, 0.45
_LOOK_BACK, _DRIVEN = 0.65, 0.75
# In grey levels: a tile with less texture cannot show motion, and one with less speed has none.
_TEXTURED, _MOVING = 0.5, 0.4
# A codec's key frame stirs a frozen tile by up to this many.
_KEY_FRAME = 1.5
# A tile has stopped if all its change since is under this share of one earlier step's.
_STOPPED = 0.35
# Braking leaves less than this share of the speed of half a second before, and this much more
# for each second that was still to go.
_STEADY, _STEADY_RISE = 0.55, 1.25
# Shares of the tiles: that stop, and that moved if it was the camera and not a passer-by.
_PART, _EGO_MOTION = 0.06, 0.45
_MUCH, _NEARLY_ALL = 0.35, 0.85
# A picture that is replaced by another still one is trusted after this many seconds.
_PROBATION = 3.0
# In m/s and rad/s. Between the two, odometry decides nothing.
_STANDING, _DRIVING = Motion(0.2, 0.03), Motion(2.0, 0.3)


@dataclass
class _Step:
    time: float
    thumbnail: NDArray[Any]
    motion: Motion | None
    # When the frame came that `speed` is measured from.
    since: float
    speed: NDArray[Any] | None


class _Freeze:
    """Tiles that stopped together. It lasts until they show another picture."""

    def __init__(self, step: _Step, tiles: NDArray[Any], speed: NDArray[Any]) -> None:
        self._anchor, self._last, self._replaced = step, step, False
        self._tiles, self._limit = tiles, np.clip(speed[tiles], _KEY_FRAME, 4)

    def lasts(self, step: _Step) -> bool:
        last, self._last, age = self._last, step, step.time - self._anchor.time
        if not self._differ(step, self._anchor):
            return not (self._replaced and age > _PROBATION)
        if not self._differ(step, last) or (self._replaced and age < _HINDSIGHT):
            return False
        # A camera that stalls may still send a new picture now and then.
        self._anchor, self._replaced = step, True
        return True

    def _differ(self, step: _Step, earlier: _Step) -> bool:
        return share(change(step.thumbnail, earlier.thumbnail)[self._tiles] > self._limit) > 0.5


class StopCheck:
    def __init__(self) -> None:
        self._steps: deque[_Step] = deque()
        self._judged = -np.inf
        self._freeze: _Freeze | None = None

    @property
    def at_rest(self) -> bool:
        """Whether the latest frames show no motion, or what is left of it after braking."""
        history = self._history(self._steps[-1]) if self._steps else []
        if len(history) < 2:
            return True
        moving = np.minimum(*history[:2]) > _MOVING
        return share(moving) < _EGO_MOTION or _kept_speed(np.stack(history), moving) < _STEADY

    def cut(self) -> None:
        """The next frame does not follow from the last."""
        self._steps.clear()

    def observe(
        self, now: float, thumbnail: NDArray[Any], motion: Motion | None, covered: NDArray[Any]
    ) -> bool:
        """Whether the picture is frozen. Dirt stops the `covered` tiles, so they are ignored."""
        steps, step = self._steps, _Step(now, thumbnail, motion, now, None)
        if base := next((s for s in reversed(steps) if now - s.time >= _SHORTEST_STEP), None):
            step.since = base.time
            # Change grows more slowly than time, as some of it is shaking or has run its course.
            step.speed = change(thumbnail, base.thumbnail) * (_STEP / (now - base.time)) ** 0.6
        steps.append(step)
        while len(steps) > 10 and now - steps[0].time > 1.5:
            steps.popleft()
        if self._freeze and not self._freeze.lasts(step):
            self._freeze = None
        for onset in [s for s in [*steps][:-2] if self._judged < s.time <= now - _HINDSIGHT]:
            self._judged = onset.time
            self._freeze = self._freeze or self._freeze_at(onset, step, covered)
        if self._freeze is None and drives(motion):
            self._freeze = self._still_while_driving(step, covered)
        return self._freeze is not None

    def _history(self, step: _Step) -> list[NDArray[Any]]:
        """The speeds up to this frame, the latest first."""
        speeds, time = [], step.time
        for earlier in reversed(self._steps):
            if earlier.time == time and earlier.speed is not None:
                speeds.append(earlier.speed)
                time = earlier.since
                if step.time - time >= _LOOK_BACK and len(speeds) > 5:
                    break
        return speeds

    def _still_while_driving(self, step: _Step, covered: NDArray[Any]) -> _Freeze | None:
        driving = takewhile(lambda s: drives(s.motion), reversed(self._steps))
        if (earlier := next((s for s in driving if step.time - s.time >= _DRIVEN), None)) is None:
            return None
        detail = texture(step.thumbnail) * ~covered
        moved, distinct = change(step.thumbnail, earlier.thumbnail), detail > 2 * _KEY_FRAME
        still = distinct & (moved < np.maximum(_MOVING, 0.1 * detail))
        # Distant hills and the bonnet stay where they are too.
        if share(still) >= _MUCH or share(still[distinct]) >= _NEARLY_ALL:
            return _Freeze(step, still, np.zeros_like(moved))
        return None

    def _freeze_at(self, onset: _Step, step: _Step, covered: NDArray[Any]) -> _Freeze | None:
        moved, detail = change(step.thumbnail, onset.thumbnail), texture(step.thumbnail)
        textured = (detail > _TEXTURED) & ~covered
        # Odometry may be a little behind the camera.
        if step.speed is None or any(
            _stands(s.motion) for s in self._steps if 0 <= s.time - onset.time <= _HINDSIGHT / 2
        ):
            return None
        # A pattern that repeats, such as a dashed line, can return to where it was.
        between = [s for s in self._steps if s.time > onset.time]
        moved = np.maximum(
            moved, change(between[(len(between) - 1) // 2].thumbnail, onset.thumbnail)
        )
        # Sudden fog or darkness takes contrast from the change too.
        earlier = texture(
            next(s for s in self._steps if s.time >= onset.time - _HINDSIGHT).thumbnail
        )
        earlier += 1e-3
        fading = np.minimum(2 * detail / earlier, min(detail.mean() / earlier.mean(), 1))
        history = [fading * speed for speed in self._history(onset)]
        # The freeze may have begun between two frames, and the last step then shows only a part.
        sooner = _STEADY + _STEADY_RISE * min(onset.time - onset.since, 0.25)
        for speeds, steady in ((history, _STEADY), (history[1:], sooner)):
            if len(speeds) >= 3:
                stopped = _stopped(np.stack(speeds), moved, step.speed, textured, steady)
                if stopped is not None:
                    return _Freeze(step, stopped, np.minimum.reduce(speeds[:3]))
        return None


def _stopped(
    speeds: NDArray[Any],
    moved: NDArray[Any],
    latest: NDArray[Any],
    textured: NDArray[Any],
    steady: float,
) -> NDArray[np.bool_] | None:
    """The tiles that stopped at once, given how far each has `moved` since those speeds."""
    speed = speeds[:3].min(0)
    moving = textured & (speed > _MOVING)
    stopped = moving & (moved < _STOPPED * np.minimum(speeds[:2].mean(0), 2 * speed))
    if share(stopped) < _PART or share(moving[textured]) < _EGO_MOTION:
        return None
    still = textured & (moved < _STOPPED * speeds.max(0))
    went_on = moving & (moved > np.maximum(_STOPPED * speeds[0], _KEY_FRAME))
    halted = latest < _STOPPED / 2 * speed
    # Behind a passing bus, ever more tiles stop.
    if share(went_on & halted) > share(stopped) / 2:
        return None
    alive = went_on & (moved > 2 * _STOPPED * speeds[0])
    if share(stopped) < _MUCH:
        # Scattered tiles stop by chance, and a stream freezes in whole rows or columns.
        bands = ~alive.any(0) | ~alive.any(1)[:, None]
        stopped, still = stopped & bands, still & bands
    # While the rest moves on, a loss of speed is more likely the end of a bump than braking.
    steady *= 0.7 if share(alive & ~halted) > 2 * _PART else 1
    return stopped if share(stopped) >= _PART and _kept_speed(speeds, still) >= steady else None


def _kept_speed(speeds: NDArray[Any], tiles: NDArray[Any]) -> float:
    """As a share of their earlier speed. A key frame or a bump inflates one step, but not two."""
    means = speeds[:, tiles].mean(1)
    return float(means[:2].min() / (np.sort(means)[-2] + 1e-9))


def _stands(motion: Motion | None) -> bool:
    return motion is not None and motion.speed < _STANDING.speed and motion.turn < _STANDING.turn


def drives(motion: Motion | None) -> bool:
    return motion is not None and (motion.speed > _DRIVING.speed or motion.turn > _DRIVING.turn)
