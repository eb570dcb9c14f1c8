"""Pictures, or parts of them, that have frozen although the frames still differ.

A vehicle cannot stop within one frame, and a sensor's noise does not stop at all.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.tiles import texture, tile_means
from degman_core.frames.frame import Motion

# In grey levels: a tile with less texture cannot show motion, and one with less change has none.
_TEXTURED, _MOVING, _FAINT = 0.5, 0.5, 0.05
# A tile has stopped below this share of its earlier change, and moves again above the second.
_STOPPED, _RESUMED = 0.35, 0.5
# Braking shows as motion that falls below this share within that many seconds.
_STEADY, _LOOK_BACK = 0.7, 0.3
# Shares of the tiles.
_COPIED, _PART, _MUCH, _NEARLY_ALL = 0.02, 0.1, 0.3, 0.9
# A bus that passes leaves still tiles behind too, but soon the rest is still as well.
_CONFIRMED_AFTER = 2.0
# A codec sends a still scene anew with each key frame.
_LONGEST_KEY_INTERVAL = 30.0
_NOISY_STEPS = 5
# In m/s and rad/s. Between the two, odometry decides nothing.
_STANDING, _DRIVING = Motion(0.2, 0.03), Motion(2.0, 0.3)


class _Step(NamedTuple):
    time: float
    thumbnail: NDArray[Any]
    texture: NDArray[Any]
    change: NDArray[Any]


class _Suspect:
    """Tiles that stopped together."""

    def __init__(self, onset: float, wakes_at: NDArray[Any], confirmed: bool) -> None:
        # For each tile, the change that would show it alive; infinite for the others.
        self._onset, self._wakes_at, self._confirmed = onset, wakes_at, confirmed
        self._life = np.zeros(wakes_at.shape)

    def lasts(self, step: _Step) -> bool:
        awake = step.change > self._wakes_at
        # A key frame stirs a frozen tile once; motion does so again and again.
        self._life = np.maximum(self._life + np.where(awake, 1, -0.3), 0)
        self._wakes_at = np.where((self._life > 1.5) | (awake & (self._wakes_at == 0)), np.inf, self._wakes_at)
        self._confirmed |= step.time - self._onset > _CONFIRMED_AFTER
        others_move = _share(step.change > _MOVING) >= _PART
        return _share(np.isfinite(self._wakes_at)) > _PART / 2 and (self._confirmed or others_move)


class FreezeDetector:
    def __init__(self) -> None:
        self._steps: deque[_Step] = deque(maxlen=32)
        self._suspect: _Suspect | None = None
        # For each tile: steps since it last was identical, and whether it has ever changed.
        self._noisy_for: NDArray[Any] = np.array(0)
        self._has_changed: NDArray[Any] = np.array(False)
        self._copied_at = -np.inf
        self._at_rest = self._frozen = False

    def excuses_repeat(self, now: float, motion: Motion | None) -> bool:
        """Whether an identical frame is what a video codec makes of a scene that came to rest."""
        return self._copies(now) and self._at_rest and not self._frozen and not _drives(motion)

    def observe(
        self, now: float, thumbnail: NDArray[Any], predicted: bool, motion: Motion | None
    ) -> bool:
        """Whether the picture is frozen. Give it no frame that is identical to the last."""
        last = self._steps[-1] if self._steps else None
        difference = thumbnail - (last.thumbnail if last else thumbnail)
        step = _Step(now, thumbnail, texture(thumbnail), texture(difference))
        if last is not None:
            textured, identical = step.texture > _TEXTURED, tile_means(np.abs(difference)) == 0
            if self._suspect is not None and not self._suspect.lasts(step):
                self._suspect = None
            if self._suspect is None:
                noiseless = predicted or (self._copies(now) and self._at_rest)
                silenced = identical & (self._noisy_for >= _NOISY_STEPS) & (not noiseless)
                if self._copies(now) and _share(silenced & textured) < 2 * _PART:
                    silenced &= False
                self._suspect = self._find(step, silenced, motion)
            self._noisy_for = (self._noisy_for + 1) * ~identical
            self._has_changed = self._has_changed | ~identical
            never = _share(~self._has_changed[textured]) * (not predicted)
            self._frozen = self._suspect is not None or (
                never >= _NEARLY_ALL or min(never, _share(step.change > _MOVING)) >= _MUCH
            )
            copied = _share((identical & self._has_changed)[textured]) > _COPIED
            if not self._frozen and (copied or predicted):
                self._copied_at = now
            # A key frame changes a still scene once, and motion goes on.
            self._at_rest = _share(np.minimum(step.change, last.change) > _MOVING) < _PART
        self._steps.append(step)
        return self._frozen

    def _copies(self, now: float) -> bool:
        return now - self._copied_at < _LONGEST_KEY_INTERVAL

    def _find(self, step: _Step, silenced: NDArray[Any], motion: Motion | None) -> _Suspect | None:
        earlier, textured = list(self._steps), step.texture > _TEXTURED
        if len(earlier) < 4:
            return None
        past = next((s for s in earlier[-3:0:-1] if step.time - s.time >= _LOOK_BACK), earlier[1])
        if _drives(motion):
            still = textured & (texture(step.thumbnail - past.thumbnail) < _MOVING)
            if _share(still[textured]) >= _NEARLY_ALL:
                return _Suspect(step.time, np.where(still, _MOVING, np.inf), True)
        # Sudden fog or darkness takes contrast from the change too.
        overall = min(step.texture.mean() / (past.texture.mean() + _FAINT), 1)
        fading = np.minimum(step.texture / (past.texture + _FAINT), overall)
        before = np.minimum.reduce([s.change for s in earlier[-3:]]) * fading
        stopped = textured & (before > _MOVING) & (step.change < _STOPPED * before)
        stopped, silenced = stopped & (not _stands(motion)), silenced & textured
        if max(_share(stopped), _share(silenced)) < _PART:
            return None
        kept_up = (earlier[-1].change + _FAINT) / (past.change + _FAINT)
        if np.median(kept_up[textured]) < _STEADY:
            return None
        wakes_at = np.where(silenced, 0, np.inf)
        wakes_at[stopped] = np.maximum(_RESUMED * before[stopped], _MOVING)
        return _Suspect(step.time, wakes_at, _share(silenced) >= _PART or _share(stopped) >= _MUCH)


def _share(tiles: NDArray[Any]) -> float:
    return np.count_nonzero(tiles) / max(tiles.size, 1)


def _stands(motion: Motion | None) -> bool:
    return motion is not None and motion.speed < _STANDING.speed and motion.turn < _STANDING.turn


def _drives(motion: Motion | None) -> bool:
    return motion is not None and (motion.speed > _DRIVING.speed or motion.turn > _DRIVING.turn)
