"""Which frames are repaired, and how."""

from typing import NamedTuple

import cv2

from degman_core.frames.frame import Image
from degman_core.models.weights import WeightFile
from degman_core.perception.levels import Reading

# The mean grey level below which both kinds of repair lost detections in real low light.
DARK = 65
# What real weather is named.
_WEATHER = {"fog", "precipitation", "blur", "glare", "blocked"}
# The enhancer only disturbs frames that keep more than this, and in real fog, rain or snow it
# beats equalising only once most is lost.
_MOST_RETENTION, _MOST_RETENTION_IN_WEATHER = 0.9, 0.5


class Repair(NamedTuple):
    # `equalise`, ahead of any detector.
    picture: bool = False
    # The enhancer, inside the detector that it was trained for.
    features: bool = False


def equalise(bgr: Image) -> Image:
    """CLAHE on luma, which does as well as on Lab's lightness in a third of the time."""
    converted = cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb)
    luma = cv2.createCLAHE(3.0, (8, 8)).apply(cv2.extractChannel(converted, 0))
    return cv2.cvtColor(cv2.insertChannel(luma, converted, 0), cv2.COLOR_YCrCb2BGR)


def adapted_repair(enhancer: WeightFile) -> Repair:
    """How the enhancer met the real frames that it was adapted to."""
    return Repair(enhancer.about.get("equalised", False), True)


def repair_for(mode: str, enhancer: WeightFile | None, reading: Reading, unusual: bool) -> Repair:
    """`unusual` is by the monitor's own threshold: a camera calibrated for haze is still hazy."""
    if mode == "off" or (mode == "auto" and (reading.blank or not unusual)):
        return Repair()
    regime, dark = reading.likeliest, reading.brightness < DARK
    if enhancer and regime in enhancer.about.get("adapted_to", ()):
        repair = adapted_repair(enhancer)
        # One that was adapted behind `equalise` has met no dark frames.
        if mode == "on" or not (dark and repair.picture):
            return repair
    if mode == "on":
        return Repair(enhancer is None, enhancer is not None)
    if dark:
        return Repair()
    most = _MOST_RETENTION_IN_WEATHER if regime in ("fog", "precipitation") else _MOST_RETENTION
    if enhancer and regime in enhancer.about["regimes"] and reading.retention < most:
        return Repair(features=True)
    return Repair(picture=regime in _WEATHER)
