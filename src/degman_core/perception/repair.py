"""Which frames are repaired, and how."""

from typing import NamedTuple

import cv2

from degman_core.frames.frame import Image
from degman_core.models.weights import WeightFile
from degman_core.perception.levels import Reading

# Real frames that keep more than this had nothing to win back, and repair only disturbed them.
_MOST_RETENTION = 0.85


class Repair(NamedTuple):
    # `equalise`, ahead of any detector.
    picture: bool
    # The enhancer, inside the detector that it was trained for.
    features: bool


def equalise(bgr: Image) -> Image:
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab)
    lab[..., 0] = cv2.createCLAHE(2.0, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_Lab2BGR)


def repair_for(mode: str, enhancer: WeightFile | None, reading: Reading, unusual: bool) -> Repair:
    """`unusual` is by the monitor's own threshold: a camera calibrated for night is still dark."""
    if mode != "auto":
        return Repair(mode == "on" and not enhancer, mode == "on" and bool(enhancer))
    harmed = unusual and reading.retention < _MOST_RETENTION and not reading.blank
    if harmed and reading.likeliest == "fog":
        return Repair(True, False)
    return Repair(False, bool(harmed and enhancer and reading.likeliest in enhancer.about["regimes"]))
