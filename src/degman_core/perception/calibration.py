"""What counts as healthy for one camera: a prototype and a threshold for each of its conditions."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from degman_core import manifold
from degman_core.config import Settings, read_yaml
from degman_core.errors import DegmanError
from degman_core.models.weights import WeightFile
from degman_core.perception.levels import Reading
from degman_core.storage import atomic_write

FORMAT_VERSION = 2
# Files of version 1 do not record it, and nearly all detectors are trained at this size.
_USUAL_SIZE = 640


class Condition(Settings, frozen=True):
    name: str
    frames: int = Field(ge=0)
    threshold: float = Field(gt=0, lt=2)
    # What its footage was like: the range of mean grey levels, the least retention, and the
    # regimes that the uncalibrated monitor named. Version 1 has none of them.
    brightness: tuple[float, float] = (0, 255)
    least_retention: float = 0.0
    regimes: tuple[str, ...] | None = None
    # Frames that were not like the rest, by their place in the footage or their file's name.
    left_out: tuple[str, ...] = ()
    # The least severity from which each fault is still flagged, or None if it is not.
    caught_from: dict[str, int | None] = Field({})
    prototype: tuple[float, ...]

    @field_validator("prototype")
    @classmethod
    def _unit_length(cls, prototype: tuple[float, ...]) -> tuple[float, ...]:
        if abs(math.hypot(*prototype) - 1) > 0.01:
            raise ValueError("a prototype has unit length, so this one is damaged")
        return prototype

    def s_deg(self, reading: Reading) -> float:
        return max(float(manifold.s_deg(reading.embedding, np.array(self.prototype))), 0.0)

    def ratio(self, reading: Reading) -> float:
        """Above 1 the frame is degraded."""
        return self.s_deg(reading) / self.threshold

    def resembles(self, reading: Reading, unusual: bool) -> bool:
        known = not unusual or self.regimes is None or reading.likeliest in self.regimes
        known = known and (not unusual or reading.retention >= self.least_retention)
        return known and self.brightness[0] <= reading.brightness <= self.brightness[1]


class Calibration(Settings, frozen=True):
    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)
    # The identity of the monitor weights whose embeddings these are.
    monitor: str = Field(coerce_numbers_to_str=True)
    # The long side of the network's input.
    imgsz: int | None = None
    false_alarm_rate: float = Field(gt=0, lt=1)
    conditions: tuple[Condition, ...] = Field(min_length=1)

    @classmethod
    def default(cls, monitor: WeightFile) -> "Calibration":
        """The healthy prototype and the threshold that a monitor was trained with."""
        condition = Condition(
            name="default",
            frames=0,
            threshold=monitor.about["threshold"],
            prototype=direction(monitor.tensors["prototype"]),
        )
        rate = monitor.about["recipe"]["false_alarm_rate"]
        return cls(monitor=monitor.identity, false_alarm_rate=rate, conditions=(condition,))

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        return read_yaml(cls, Path(path))

    def save(self, path: str | Path) -> None:
        import yaml

        text = yaml.safe_dump(
            self.model_dump(mode="json"), default_flow_style=None, sort_keys=False
        )
        with atomic_write(Path(path).expanduser()) as scratch:
            scratch.write_text(text, "utf-8")

    def check_fits(self, monitor: WeightFile, size: int, own_size: bool) -> None:
        """`own_size` says that `size` is the detector's, at which version 1 was always made."""
        if self.monitor not in (monitor.identity, *monitor.about.get("succeeds", ())):
            raise DegmanError(
                f"the calibration was made for another monitor ({self.monitor}, not "
                f"{monitor.identity}); run `degman calibrate` again with this detector"
            )
        if any(len(c.prototype) != len(monitor.tensors["prototype"]) for c in self.conditions):
            raise DegmanError("the calibration is damaged: a prototype has the wrong length")
        if (made_at := self.imgsz or (size if own_size else _USUAL_SIZE)) != size:
            raise DegmanError(
                f"the calibration was made at imgsz {made_at}, and does not hold at {size}; run "
                "`degman calibrate` again with these settings"
            )

    def condition_for(self, reading: Reading, default: Condition) -> Condition:
        """A condition excuses only frames like its own. Others are judged strictly."""
        unusual, first = default.ratio(reading) > 1, self.conditions[0]
        alike = [c for c in self.conditions if c.resembles(reading, unusual)]
        if self.format_version == 1:
            # Such a file does not say what its footage was like, so nearness must.
            return min(alike, key=lambda c: c.s_deg(reading), default=first)
        if alike:
            return min(alike, key=lambda c: c.ratio(reading))
        return max((first, default), key=lambda c: c.ratio(reading))


def direction(vector: NDArray[Any]) -> tuple[float, ...]:
    return tuple(round(value, 6) for value in (vector / np.linalg.norm(vector)).tolist())
