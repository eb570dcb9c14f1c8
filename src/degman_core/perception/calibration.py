"""What counts as healthy for one camera: a prototype and a threshold for each of its conditions."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from degman_core.config import Settings, read_yaml, validated
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.models.weights import WeightFile
from degman_core.results import Result
from degman_core.storage import atomic_write

FORMAT_VERSION = 1
_FOLDS = 5
# Footage is too alike when its thumbnails are within this many grey levels of their average.
_LEAST_VARIETY = 4.0
_LEAST_DISTINCT_SHARE = 0.5
# A short clip shows less than a healthy camera will meet, so no threshold goes below this.
_LEAST_THRESHOLD = 0.08
_MOST_BLANK_SHARE = 0.05


class Sample(NamedTuple):
    """The little that calibration keeps of a frame."""

    thumbnail: Image
    embedding: NDArray[Any]
    blank: bool

    @classmethod
    def of(cls, bgr: Image, result: Result) -> "Sample":
        step = max(min(bgr.shape[:2]) // 96, 1)
        grey = cv2.cvtColor(np.ascontiguousarray(bgr[::step, ::step]), cv2.COLOR_BGR2GRAY)
        return cls(
            cv2.resize(grey, (16, 12), interpolation=cv2.INTER_AREA), result.embedding, result.blank
        )


class Condition(Settings, frozen=True):
    name: str
    frames: int = Field(ge=0)
    threshold: float = Field(gt=0, lt=2)
    prototype: tuple[float, ...]

    @field_validator("prototype")
    @classmethod
    def _unit_length(cls, prototype: tuple[float, ...]) -> tuple[float, ...]:
        if abs(math.hypot(*prototype) - 1) > 0.01:
            raise ValueError("a prototype has unit length, so this one is damaged")
        return prototype


class Calibration(Settings, frozen=True):
    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)
    # The identity of the monitor weights whose embeddings these are.
    monitor: str = Field(coerce_numbers_to_str=True)
    false_alarm_rate: float = Field(gt=0, lt=1)
    conditions: tuple[Condition, ...] = Field(min_length=1)

    @classmethod
    def default(cls, monitor: WeightFile) -> "Calibration":
        """The pristine prototype and threshold that a monitor was trained with."""
        condition = Condition(
            name="default",
            frames=0,
            threshold=monitor.about["threshold"],
            prototype=tuple(_direction(monitor.tensors["prototype"])),
        )
        rate = monitor.about["recipe"]["false_alarm_rate"]
        return cls(monitor=monitor.identity, false_alarm_rate=rate, conditions=(condition,))

    @classmethod
    def fit(
        cls, monitor: WeightFile, footage: Mapping[str, Iterable[Sample]], false_alarm_rate: float
    ) -> "Calibration":
        """Fit to each named condition's clean frames, given in the order of recording."""
        conditions = [
            _fit_condition(name, samples, false_alarm_rate) for name, samples in footage.items()
        ]
        return validated(
            cls,
            {
                "monitor": monitor.identity,
                "false_alarm_rate": false_alarm_rate,
                "conditions": conditions,
            },
        )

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

    def score(self, embedding: NDArray[Any]) -> tuple[float, float]:
        """S_deg and the threshold, under the condition that the frame fits best."""
        scores = [
            (max(1 - float(embedding @ c.prototype), 0.0), c.threshold) for c in self.conditions
        ]
        return min(scores, key=lambda score: score[0] / score[1])


def frames_needed(false_alarm_rate: float) -> int:
    """The fewest frames whose largest score a new frame exceeds at no more than this rate."""
    if not 0 < false_alarm_rate < 1:
        raise DegmanError(f"false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}")
    return max(math.ceil(1 / false_alarm_rate) - 1, 2 * _FOLDS)


def _fit_condition(name: str, samples: Iterable[Sample], false_alarm_rate: float) -> Condition:
    needed = frames_needed(false_alarm_rate)
    everything = list(samples)
    usable = [sample for sample in everything if not sample.blank]
    if (blank := len(everything) - len(usable)) > _MOST_BLANK_SHARE * len(everything):
        raise DegmanError(
            f"{name}: {blank} of {len(everything)} frames show no scene; use healthy footage"
        )
    if len(usable) < needed:
        raise DegmanError(
            f"{name}: {len(usable)} usable frames are too few for a false-alarm rate of "
            f"{false_alarm_rate:g}; give at least {needed}, and better {2 * needed + 2}"
        )
    thumbnails = np.stack([sample.thumbnail for sample in usable])
    embeddings = np.stack([sample.embedding for sample in usable])
    distinct = len(np.unique(thumbnails, axis=0))
    if thumbnails.std(0).mean() < _LEAST_VARIETY or distinct < _LEAST_DISTINCT_SHARE * needed:
        raise DegmanError(
            f"{name}: the frames are nearly identical; record while the vehicle moves"
        )
    # Neighbouring frames are alike, so whole stretches are held out, not single frames.
    total = embeddings.sum(0)
    scores = np.concatenate(
        [1 - fold @ _direction(total - fold.sum(0)) for fold in np.array_split(embeddings, _FOLDS)]
    )
    rank = min(math.ceil((len(scores) + 1) * (1 - false_alarm_rate)), len(scores))
    threshold = max(float(np.sort(scores)[rank - 1]), _LEAST_THRESHOLD)
    prototype = tuple(round(value, 6) for value in _direction(total).tolist())
    return Condition(
        name=name, frames=len(scores), threshold=round(threshold, 6), prototype=prototype
    )


def _direction(vector: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(vector / np.linalg.norm(vector), np.float64)
