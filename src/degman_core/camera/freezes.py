"""Whether a frame shows the present: all checks for frozen and repeated pictures together."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.camera.noise import NoiseCheck
from degman_core.camera.repeats import PictureRepeats, Repeat
from degman_core.camera.stops import StopCheck, drives
from degman_core.camera.tiles import TILES
from degman_core.frames.frame import Frame
from degman_core.perception.soiling import SOILED

# Seconds for which a driver may repeat a frame to fill its rate, without that being a stop.
_FILLING = 0.25


class FreezeCheck:
    def __init__(self) -> None:
        self._repeats, self._noise, self._stops = PictureRepeats(), NoiseCheck(), StopCheck()
        self.cut = self._stops.cut
        self._changed = -np.inf
        self._stuck = self._stopped = False

    def observe(
        self,
        number: int,
        now: float,
        frame: Frame,
        thumbnail: NDArray[Any],
        soiling: NDArray[Any] | None,
        replayed: bool,
    ) -> tuple[Repeat, bool]:
        """Whether the frame was sent before, and whether it is frozen. Maps are upright."""
        repeat = self._repeats.observe(number, thumbnail)
        if repeat == Repeat.NONE:
            self._changed, self._stuck = now, self._noise.observe(now, thumbnail, frame.predicted)
        if repeat == Repeat.NONE or (repeat == Repeat.PREVIOUS and now - self._changed > _FILLING):
            self._stopped = self._stops.observe(now, thumbnail, frame.motion, _covered(soiling))
        repeat, frozen = Repeat.OLDER if replayed else repeat, self._stuck or self._stopped
        if repeat == Repeat.NONE or frozen:
            return repeat, frozen
        # An identical frame is what a codec makes of a scene that has come to rest.
        copied = self._noise.copies(now, frame.predicted) and not drives(frame.motion)
        return Repeat.NONE if copied and self._stops.at_rest else repeat, False


def _covered(soiling: NDArray[Any] | None) -> NDArray[np.bool_]:
    if soiling is None:
        return np.zeros(TILES, bool)
    near = cv2.dilate(soiling, np.ones((3, 3), np.uint8))
    return np.asarray(cv2.resize(near, TILES[::-1], interpolation=cv2.INTER_AREA) > SOILED / 2)
