"""Identities for detections: constant velocity, and matching by widened boxes.

A track ages only on frames that could have shown its object.
"""

from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray

from degman_core.results import Detections, overlaps

# Seconds: of clear frames that a lost track is kept for, and the most that one frame stands for.
_LIFETIME, _LONGEST_STEP = 2.0, 0.2
# A lost object is not expected to hold its course for longer.
_COASTING = 0.7
# Each side is widened by this share of the box, and more for each second that it was not seen.
_MARGIN, _MARGIN_GROWTH = 0.2, 0.8
_LEAST_MATCH, _OTHER_CLASS, _STALENESS = 0.15, 0.8, 0.3
# A track's support is its confidence, averaged over this many seconds.
_SUPPORT_MEMORY, _NEWCOMER = 1.0, 0.05
# Above this IoU two boxes show one object, and the less confident counts for this much.
_SAME_OBJECT, _SECOND = 0.5, 0.2
# The seconds that velocity is smoothed over.
_SMOOTHING = 0.3
# Through a long fault nothing ages, and the tracks that were seen longest ago then make room.
_MOST_TRACKS = 400
_TRACK = np.dtype(
    [
        *(("box", "f4", 4), ("velocity", "f4", 2), ("seen", "f8"), ("followed", "f4")),
        *(("age", "f4"), ("support", "f4"), ("class_id", "i8"), ("id", "i8")),
    ]
)


class Tracker:
    def __init__(self) -> None:
        self._tracks: NDArray[Any] = np.zeros(0, _TRACK)
        self._issued, self._now = 0, 0.0
        self._last: tuple[float, float] | None = None

    def update(self, stamp: float, arrival: float, found: Detections, clear: bool) -> NDArray[Any]:
        """Each detection's identity. In a `clear` frame, a missing object is really not there."""
        step, tracks = self._advance(stamp, arrival), self._tracks
        unseen = (self._now - tracks["seen"]).astype(np.float32)
        shift = tracks["velocity"] * np.minimum(unseen, _COASTING)[:, None]
        expected = tracks["box"] + np.tile(shift, 2)
        partners = self._match(expected, unseen, found)
        known = partners >= 0
        rows = partners[known]

        tracks["age"] += clear * min(step, _LONGEST_STEP)
        tracks["support"] *= np.exp(-clear * min(step, _LONGEST_STEP) / _SUPPORT_MEMORY)
        fresh = np.zeros(len(found), _TRACK)
        fresh[known] = tracks[rows]
        fresh["box"], fresh["class_id"] = found.xyxy, found.class_id
        fresh["seen"], fresh["age"] = self._now, 0
        fresh["support"] += found.confidence * min(step, _LONGEST_STEP) / _SUPPORT_MEMORY
        error, elapsed = found.xyxy[known] - expected[rows], np.maximum(unseen[rows], 1e-3)
        span = np.minimum(tracks["followed"][rows], _SMOOTHING) + elapsed
        fresh["velocity"][known] += (error[:, :2] + error[:, 2:]) / (2 * span[:, None])
        fresh["followed"][known] += elapsed
        new = len(found) - len(rows)
        fresh["id"][~known], self._issued = self._issued + 1 + np.arange(new), self._issued + new

        lost = tracks["age"] <= _LIFETIME
        lost[rows] = False
        # A second box on one object, as of a car and a truck, must not leave a rival behind.
        same = overlaps(expected[:, None], found.xyxy) > _SAME_OBJECT
        lost &= ~(same & (tracks["support"][:, None] < fresh["support"])).any(1)
        self._tracks = np.concatenate([fresh, tracks[lost]])[:_MOST_TRACKS]
        return fresh["id"].copy()

    def _advance(self, stamp: float, arrival: float) -> float:
        """By the stamps, unless they jump, as a looping bag's do."""
        then, arrived = self._last or (stamp, arrival)
        self._last, step = (stamp, arrival), stamp - then
        step = step if 0 < step < 60 else max(arrival - arrived, 0)
        self._now += step
        return step

    def _match(
        self, expected: NDArray[Any], unseen: NDArray[Any], found: Detections
    ) -> NDArray[Any]:
        """For each detection, its track's row or -1."""
        if not len(expected) or not len(found):
            return np.full(len(found), -1)
        doubt = np.minimum(unseen, _COASTING)[:, None, None]
        margin = _MARGIN + _MARGIN_GROWTH * doubt
        match = overlaps(_widened(expected[:, None], margin), _widened(found.xyxy, margin))
        match *= np.where(self._tracks["class_id"][:, None] == found.class_id, 1, _OTHER_CLASS)
        # Widening favours the tracks that were lost, which should come second.
        match *= 1 - _STALENESS / _COASTING * doubt[..., 0]
        # Of two boxes on one object, the more confident goes to the better supported track.
        second = np.triu(overlaps(found.xyxy[:, None], found.xyxy) > _SAME_OBJECT, 1).any(0)
        weight = found.confidence * np.where(second, _SECOND, 1)
        claim = np.sqrt(np.outer(self._tracks["support"] + _NEWCOMER, weight))
        gain = np.maximum(match - _LEAST_MATCH, 0) * claim
        return lap.lapjv(1 - gain, extend_cost=True, cost_limit=1 - 1e-6)[2]


def _widened(boxes: NDArray[Any], margin: NDArray[Any]) -> NDArray[Any]:
    sides = boxes[..., 2:] - boxes[..., :2]
    return boxes + margin * np.concatenate([-sides, sides], -1)
