"""Frames that the camera has sent before, exactly or nearly."""

import zlib
from collections import deque
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from degman_core.camera.tiles import change

# Drivers that hang replay their ring of buffers. A longer loop is taken for a looping recording.
LONGEST_LOOP = 8
_SAMPLED_BYTES = 1 << 15
# In grey levels, over this share of the view: more than a shaking mount or a blinker changes.
_JUMP, _OF_THE_VIEW = 2.5, 0.7
_MUCH_NEARER = 0.3


class Repeat(Enum):
    NONE = auto()
    # The frame before, again. A driver may do that to fill its rate.
    PREVIOUS = auto()
    # An earlier one: a stuck buffer, or a second camera on the topic.
    OLDER = auto()


class _Distances:
    def __init__(self) -> None:
        self._last = 0

    def classify(self, distance: int) -> Repeat:
        """`distance` is how many frames ago this one was sent, or 0."""
        # Footage that is played back and forth moves away from its turning point; a loop does not.
        receding, self._last = 0 < self._last == distance - 2, distance
        if receding or not distance:
            return Repeat.NONE
        return Repeat.PREVIOUS if distance == 1 else Repeat.OLDER


class ExactRepeats:
    """By a message's bytes, which is cheap enough for frames that are never decoded."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=LONGEST_LOOP)
        self._distances = _Distances()

    def observe(self, data: NDArray[Any]) -> Repeat:
        # An odd stride does not fall into step with the rows.
        digest = zlib.crc32(np.ascontiguousarray(data[:: len(data) // _SAMPLED_BYTES | 1]).data)
        distance = self._recent.index(digest) + 1 if digest in self._recent else 0
        self._recent.appendleft(digest)
        return self._distances.classify(distance)


class PictureRepeats:
    """By thumbnails, so that neither metadata nor noise nor encoding hides a repeat."""

    def __init__(self) -> None:
        # The newest first, each with its number among all frames that arrived.
        self._recent: deque[tuple[int, NDArray[Any]]] = deque(maxlen=LONGEST_LOOP)
        self._distances = _Distances()

    def observe(self, number: int, thumbnail: NDArray[Any]) -> Repeat:
        distance = self._distance(number, thumbnail)
        self._recent.appendleft((number, thumbnail))
        return self._distances.classify(distance)

    def _distance(self, number: int, thumbnail: NDArray[Any]) -> int:
        if not self._recent:
            return 0
        gaps = [float(np.abs(thumbnail - earlier).sum()) for _, earlier in self._recent]
        if not gaps[0]:
            return 1
        nearest = gaps.index(min(gaps))
        then, earlier = self._recent[nearest]
        # With dropped frames, a few of a long loop's would pass for a short one.
        if not nearest or number - then > LONGEST_LOOP:
            return 0
        if gaps[nearest]:
            jump, rest = (
                np.quantile(change(thumbnail, other), _OF_THE_VIEW)
                for other in (self._recent[0][1], earlier)
            )
            if jump < _JUMP or rest > _MUCH_NEARER * jump or gaps[nearest] > 0.4 * gaps[0]:
                return 0
        return nearest + 1
