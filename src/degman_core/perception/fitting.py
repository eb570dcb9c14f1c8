"""Fitting a calibration to a camera's footage, unless that would blind the monitor."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from degman_core import manifold
from degman_core.config import FrameSettings
from degman_core.degradations import degrade
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.perception.calibration import Calibration, Condition, direction
from degman_core.perception.levels import Reading, inexcusable
from degman_core.perception.loading import Model

_FOLDS = 5
# Footage is too alike when its thumbnails are within this many grey levels of their average.
_LEAST_VARIETY = 4.0
_LEAST_DISTINCT_SHARE = 0.5
# A short clip shows less than a healthy camera will meet, so no threshold goes below this.
_LEAST_THRESHOLD = 0.08
# A tenth of the frames may be bad, and the monitor flags a few healthy ones besides.
_MOST_BAD_SHARE = 0.2
# A frame is not like the rest if its score is this many times that which 75% stay under. Healthy
# scores have a long tail, so it must also be over this share of the monitor's own threshold.
_FENCE, _BULK, _TAIL = 2.5, 0.75, 1.15
# Quartiles of few frames give the tail only this exactly.
_TAIL_MARGIN = 1.15
# The monitor is sure of a frame that is beyond one of these S_deg and below the retention beside
# it. A camera that is only unusual is one or the other, and in these regimes it may be both.
_FAR, _MOST_SURE_SHARE = 0.45, 0.3
_SURE = ((_FAR, 0.75), (0.65, 0.92))
_A_CAMERAS_OWN = ("dark", "colour")
_PICTURES = 8
_TRIED_FAULTS = ("fog", "lens_blur", "sensor_noise", "low_light", "overexposure", "dirt", "film")
_WHY = {
    "soiled": "show a soiled lens; clean it",
    "blocked": "show a soiled or blocked lens; clean it, or set `mask` for a part of the vehicle",
    "rotated": "are not upright; set `rotate`",
    "corrupt": "are corrupt",
}


class Footage:
    """The little that is kept of one condition's frames, in the order of recording."""

    def __init__(self, read: Callable[[Image], Reading]) -> None:
        self.read = read
        self.readings: list[Reading] = []
        self.names: list[str] = []
        self.unreadable: list[str] = []
        # A few whole frames, evenly spread, by their index.
        self.pictures: dict[int, Image] = {}
        self._step = 1

    def add(self, bgr: Image, name: str | None = None, reading: Reading | None = None) -> None:
        index, reading = len(self.readings), reading or self.read(bgr)
        self.readings.append(reading.condensed())
        self.names.append(name or str(index))
        if index % self._step == 0:
            side = min(max(bgr.shape[:2]), 1280)
            self.pictures[index] = Letterbox.fit(bgr.shape[1::-1], side).resize(bgr).copy()
        if len(self.pictures) > _PICTURES:
            self._step *= 2
            self.pictures = {i: kept for i, kept in self.pictures.items() if i % self._step == 0}

    def extend(self, frames: Iterable[Image]) -> "Footage":
        for frame in frames:
            self.add(frame)
        return self


def frames_needed(false_alarm_rate: float) -> int:
    """The fewest frames whose largest score a new frame exceeds at no more than this rate."""
    if not 0 < false_alarm_rate < 1:
        raise DegmanError(f"false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}")
    return max(math.ceil(1 / false_alarm_rate) - 1, 2 * _FOLDS)


def fit_calibration(
    model: Model, settings: FrameSettings, footage: Mapping[str, Footage], false_alarm_rate: float
) -> Calibration:
    if not footage:
        raise DegmanError("a calibration needs footage")
    default = Calibration.default(model.monitor).conditions[0]
    fitted = [
        fit_condition(name, frames, default, settings, false_alarm_rate)
        for name, frames in footage.items()
    ]
    calibration = Calibration(
        monitor=model.monitor.identity,
        imgsz=model.engine.spec.size,
        false_alarm_rate=false_alarm_rate,
        conditions=tuple(fitted),
    )

    def flagged(reading: Reading) -> bool:
        over = calibration.condition_for(reading, default).ratio(reading) > 1
        return over or inexcusable(reading, default.ratio(reading) > 1, settings) is not None

    conditions = [
        condition.model_copy(update={"caught_from": _caught_from(frames, flagged)})
        for condition, frames in zip(fitted, footage.values(), strict=True)
    ]
    return calibration.model_copy(update={"conditions": tuple(conditions)})


def fit_condition(
    name: str, footage: Footage, default: Condition, settings: FrameSettings, rate: float
) -> Condition:
    readings, needed = footage.readings, frames_needed(rate)
    if len(readings) < needed:
        raise DegmanError(
            f"{name}: {len(readings)} usable frames are too few for a false-alarm rate of "
            f"{rate:g}; give at least {needed}, and better {2 * needed + 2}"
        )
    unusual = np.array([default.ratio(reading) > 1 for reading in readings])
    keep = _excusable(name, readings, default, settings)
    _check_variety(name, readings, needed)
    embeddings = np.stack([reading.embedding for reading in readings])
    # The median is not drawn towards a few bad frames, as the mean would be.
    distances = manifold.s_deg(embeddings, np.median(embeddings[keep], 0))
    fence = max(_FENCE * np.quantile(distances[keep], _BULK), _TAIL * default.threshold)
    keep &= ~(unusual & (distances > fence))
    if (~keep).mean() > _MOST_BAD_SHARE:
        raise DegmanError(
            f"{name}: {(~keep).sum()} of {len(keep)} frames are degraded and unlike the rest; use "
            "healthy footage, and give each condition, such as day and night, a source of its own"
        )
    # Neighbouring frames are alike, so whole stretches are held out, not single frames.
    total = embeddings[keep].sum(0)
    folds = np.array_split(embeddings[keep], _FOLDS)
    scores = np.sort(np.concatenate([manifold.s_deg(fold, total - fold.sum(0)) for fold in folds]))
    rank = min(math.ceil((len(scores) + 1) * (1 - rate)), len(scores))
    threshold = min(scores[rank - 1], _expected_top(scores, rate), fence, 1.9)
    kept = [reading for reading, good in zip(readings, keep, strict=True) if good]
    low, high = np.quantile([reading.brightness for reading in kept], [0.01, 0.99])
    least = float(np.quantile([reading.retention for reading in kept], 0.02))
    named = Counter(readings[index].likeliest for index in np.flatnonzero(keep & unusual))
    return Condition(
        name=name,
        frames=len(kept),
        threshold=round(max(float(threshold), _LEAST_THRESHOLD), 6),
        brightness=(round(max(0.75 * low - 5, 0), 1), round(min(1.15 * high + 5, 255), 1)),
        least_retention=round(max(least - 0.05, 0), 2),
        regimes=tuple(regime for regime, count in named.most_common() if count > 0.02 * len(kept)),
        left_out=(*(footage.names[index] for index in np.flatnonzero(~keep)), *footage.unreadable),
        prototype=direction(total),
    )


def _expected_top(scores: NDArray[np.float32], rate: float) -> float:
    """Where the tail should end, by the quartiles: healthy scores are about log-normal.

    Mildly bad frames, which nothing marks, stretch the tail itself.
    """
    low, middle, high = np.log(np.quantile(scores, [0.25, 0.5, 0.75]).clip(1e-6))
    normal = NormalDist(middle, (high - low) / 1.349 + 1e-6)
    return _TAIL_MARGIN * math.exp(normal.inv_cdf(1 - rate))


def _excusable(
    name: str, readings: Sequence[Reading], default: Condition, settings: FrameSettings
) -> NDArray[np.bool_]:
    """Which frames may count as healthy. It raises if the camera is not."""
    faults: Counter[str] = Counter()
    harmed: Counter[str] = Counter()
    keep = []
    for reading in readings:
        s_deg = 0 if reading.likeliest in _A_CAMERAS_OWN else default.s_deg(reading)
        far = s_deg > _FAR
        regime = inexcusable(reading, default.ratio(reading) > 1, settings)
        if reading.blank:
            faults["show no scene"] += 1
        elif regime in _WHY:
            faults[_WHY[regime]] += 1
        elif regime and far:
            faults[f"have lost most of their detections to {regime}"] += 1
        if regime not in _WHY and any(
            s_deg > least and reading.retention < most for least, most in _SURE
        ):
            harmed[f"are surely degraded, by {reading.likeliest}"] += 1
        # A view without objects can have a low retention too, and is no reason to refuse.
        keep.append(regime is None or not (far or reading.blank or regime in _WHY))
    for reasons, most in ((faults, _MOST_BAD_SHARE), (harmed, _MOST_SURE_SHARE)):
        if reasons.total() > most * len(readings):
            # A few frames of fog pass for soiled, and washing would not help. Ties go to the lens.
            ((reason, count),) = (faults + harmed).most_common(1)
            raise DegmanError(
                f"{name}: {count} of {len(readings)} frames {reason}. A calibration needs a "
                "healthy camera"
            )
    return np.array(keep)


def _check_variety(name: str, readings: Sequence[Reading], needed: int) -> None:
    thumbnails = np.stack([reading.thumbnail for reading in readings])
    distinct = len({thumbnail.tobytes() for thumbnail in thumbnails})
    if thumbnails.std(0).mean() < _LEAST_VARIETY or distinct < _LEAST_DISTINCT_SHARE * needed:
        raise DegmanError(
            f"{name}: the frames are nearly identical; record while the vehicle moves"
        )


def _caught_from(footage: Footage, flagged: Callable[[Reading], bool]) -> dict[str, int | None]:
    """A fault is caught at a severity if three quarters of the footage's pictures are flagged."""
    pictures = [image for i, image in footage.pictures.items() if not flagged(footage.readings[i])]

    def caught(fault: str, severity: int) -> bool:
        rng = np.random.default_rng(severity)
        views = (degrade(picture, fault, severity, rng) for picture in pictures)
        return bool(pictures) and 4 * sum(map(flagged, map(footage.read, views))) >= 3 * len(
            pictures
        )

    return {
        fault: next((severity for severity in range(1, 6) if caught(fault, severity)), None)
        for fault in _TRIED_FAULTS
    }


def describe(condition: Condition) -> str:
    """What was fitted and what it costs, for people."""
    faults = ", ".join(
        f"{fault} {severity or 'never'}" for fault, severity in condition.caught_from.items()
    )
    lines = [
        f"{condition.name}: {condition.frames} frames, threshold {condition.threshold:.3f}",
        f"  Still flagged from these severities, of 1 to 5: {faults}",
    ]
    if condition.left_out:
        lines.append(f"  Left out, as degraded or unreadable: {', '.join(condition.left_out)}")
    return "\n".join(lines)
