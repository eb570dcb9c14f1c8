"""Whether soiling stays in place, so that a washer would help. A wiper or a splash passes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.tiles import change
from degman_core.config import FrameSettings
from degman_core.perception.soiling import SOILED
from degman_core.results import Result

# Seconds over which the map is averaged, and the most that one frame stands for.
_MEMORY, _LONGEST_STEP = 2.0, 0.25
# A patch that the monitor only suspects, or a small one, counts if the scene moves behind it.
_FAINT, _SMALL = 0.35, 0.006
# Grey levels of change in the average tile.
_MOVING = 0.5
_RELEASE = 0.7


class CleaningCheck:
    def __init__(self) -> None:
        self._last: tuple[float, NDArray[Any]] | None = None
        # The map's average over all frames, and over those in which the scene moved.
        self._always = self._moving = np.zeros(0, np.float32)
        self._needed = False

    def observe(self, now: float, result: Result, settings: FrameSettings) -> bool:
        soiling, thumbnail = result.soiling, result.thumbnail
        if soiling is None or thumbnail is None:
            return False
        if self._last is None or soiling.shape != self._always.shape:
            self._always, self._moving = np.zeros((2, *soiling.shape), np.float32)
            self._last = (now, thumbnail)
        then, earlier = self._last
        self._last = (now, thumbnail)
        weight = 1 - math.exp(-min(abs(now - then), _LONGEST_STEP) / _MEMORY)
        self._always += weight * (soiling - self._always)
        if change(thumbnail, earlier).mean() > _MOVING:
            self._moving += weight * (soiling - self._moving)
        else:
            # A lens can be washed at a standstill too.
            self._moving -= weight * np.maximum(self._moving - soiling, 0)
        ease = _RELEASE if self._needed else 1
        self._needed = bool(
            np.count_nonzero(self._always > ease * SOILED) >= settings.max_soiling * soiling.size
            or np.count_nonzero(self._moving > ease * _FAINT) >= _SMALL * soiling.size
        )
        return self._needed
