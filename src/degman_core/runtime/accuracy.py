"""Comparing what an engine makes of some pictures with what the FP32 graph does."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from degman_core.assets import photograph
from degman_core.errors import InferenceError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import cover
from degman_core.manifold import s_deg
from degman_core.results import Detections
from degman_core.runtime.boxes import candidates
from degman_core.runtime.spec import (
    Engine,
    GraphSpec,
    Inputs,
    Outputs,
    Size,
    Tensors,
    Variant,
    named,
)

# Runs one variant of a graph on some frames, with boxes above this confidence.
Run = Callable[..., list[Outputs]]

_COMPARED = ("embedding", "retention", "soiling")
_PHOTOGRAPHS = ("bus.jpg", "zidane.jpg")
# How many pictures `known_pictures` gives.
KNOWN = 5
# Boxes are compared before NMS, whose choices rounding can tip. The best few must each have a
# partner among the other side's best many, however unsure the detector is of these pictures.
_BEST_FEW, _BEST_MANY, _SAME_BOX = 20, 200, 0.8
# Rounding moves a cosine distance the more, the larger it is. Above this S_deg, which is well over
# the shipped thresholds, differences are scaled down in proportion.
_PLAINLY_DEGRADED = 0.3


class Deviation(NamedTuple):
    """How far an engine is from the reference, over all pictures."""

    worst_s_deg: float
    # Of the signed differences: a bias here moves the false-alarm rate.
    mean_s_deg: float
    worst_embedding: float
    worst_retention: float
    # Mean difference over the map, in the worst picture.
    soiling: float
    # Mean difference between the best confidences, in the worst picture.
    confidence: float
    lost_boxes: float


_FLOAT_LIMITS = Deviation(0.03, 0.01, 0.1, 0.05, 0.05, 0.05, 0.1)
_INT8_LIMITS = _FLOAT_LIMITS._replace(confidence=0.12)


def photographs() -> Tensors:
    """The files' bytes. A reference holds them, so that it can be checked without Ultralytics."""
    return {name: np.fromfile(photograph(name), np.uint8) for name in _PHOTOGRAPHS}


def known_pictures(size: Size, reference: Tensors) -> list[Image]:
    """Stripes that drive activations to their extremes, then clean, hazy and noisy views."""
    files = (reference[name] for name in _PHOTOGRAPHS)
    street, stadium = (np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR)) for file in files)
    street, stadium = cover(street[200:1000], size), cover(stadium, size)
    noise = np.random.default_rng(0).integers(-40, 41, street.shape)
    y, x = np.indices(size[::-1])
    stripes = np.dstack([x // 2 % 2, (x // 2 + y // 64) % 2, (x // 2 + x // 64) % 2]) * 255
    pictures = (stripes, street, stadium, stadium * 0.5 + 100, (street + noise).clip(0, 255))
    return [picture.astype(np.uint8) for picture in pictures]


def usual_size(spec: GraphSpec) -> Size:
    return spec.letterbox((1280, 720)).padded


def observe(spec: GraphSpec, run: Run, pictures: Iterable[Image], batch: int = 1) -> list[Tensors]:
    """The little that is compared of each picture's outputs."""
    prepared = [spec.prepare(picture, max(picture.shape[:2])) for picture in pictures]
    observations = []
    for start in range(0, len(prepared), batch):
        chunk = prepared[start : start + batch]
        frames: list[Inputs] = [picture.inputs for picture in chunk]
        for picture, outputs in zip(chunk, run(frames, confidence=0.0), strict=True):
            best = candidates(outputs, spec, picture.letterbox.padded, 0.0, _BEST_MANY)
            tensors = named(outputs)
            kept = {name: tensors[name] for name in _COMPARED if name in tensors}
            finite = all(np.isfinite(values).all() for values in tensors.values())
            boxes = {"xyxy": best.xyxy, "confidence": best.confidence, "class_id": best.class_id}
            everything = kept | boxes | {"finite": np.array(finite)}
            observations.append(
                {name: np.array(value, ndmin=1) for name, value in everything.items()}
            )
    return observations


def _observe_known(engine: Engine, variant: Variant, reference: Tensors) -> list[Tensors]:
    pictures = known_pictures(usual_size(engine.spec), reference)
    run = partial(engine.run, variant=variant)
    return observe(engine.spec.of(variant), run, pictures, engine.batch)


def record_reference(engine: Engine) -> Tensors:
    files = photographs()
    return files | {
        f"{variant}/{index}/{name}": value
        for variant in engine.spec.variants
        for index, observation in enumerate(_observe_known(engine, variant, files))
        for name, value in observation.items()
    }


def recorded(reference: Tensors, variant: Variant) -> list[Tensors]:
    prefixes = [f"{variant}/{index}/" for index in range(KNOWN)]
    return [
        {key.removeprefix(start): reference[key] for key in reference if key.startswith(start)}
        for start in prefixes
    ]


def self_test(engine: Engine) -> None:
    """Raise unless the engine agrees with the FP32 reference on the known pictures."""
    reference = engine.reference()
    for variant in engine.spec.variants:
        found, expected = _observe_known(engine, variant, reference), recorded(reference, variant)
        if problem := disagreement(found, expected, engine.spec.of(variant), engine.precision):
            raise InferenceError(f"self-test: {engine.description} {problem}")


def disagreement(
    found: Sequence[Tensors], expected: Sequence[Tensors], spec: GraphSpec, precision: str
) -> str | None:
    if not all(observation["finite"].all() for observation in found):
        return "gives NaN or infinity"
    limits = _INT8_LIMITS if precision == "int8" else _FLOAT_LIMITS
    excesses = [
        f"{name.replace('_', ' ')} {value:.3f} (at most {limit:g})"
        for name, value, limit in zip(
            Deviation._fields, deviation(found, expected, spec), limits, strict=True
        )
        if not value <= limit
    ]
    return f"is off the FP32 reference: {', '.join(excesses)}" if excesses else None


def deviation(found: Sequence[Tensors], expected: Sequence[Tensors], spec: GraphSpec) -> Deviation:
    """Of observations that begin with those of `known_pictures`."""
    pairs = list(zip(found, expected, strict=True))
    monitor, boxes = [0.0] * 4, [0.0] * 2
    maps = [abs(a["soiling"] - b["soiling"]).mean() for a, b in pairs if spec.soiling]
    if spec.monitor is not None:
        moved, retention = (
            np.array([ours[name] - theirs[name] for ours, theirs in pairs])
            for name in ("embedding", "retention")
        )
        scores, reference = (
            s_deg(np.array([side["embedding"] for side in sides]), np.array(spec.prototype))
            for sides in (found, expected)
        )
        error = (scores - reference) / np.maximum(reference / _PLAINLY_DEGRADED, 1)
        distance = np.linalg.norm(moved, axis=1)
        monitor = [abs(error).max(), abs(error.mean()), distance.max(), abs(retention).max()]
    if spec.head is not None:
        # Boxes on the stripes mean nothing.
        confidences, lost = zip(*(_compare_boxes(*pair) for pair in pairs[1:]), strict=True)
        boxes = [max(confidences), float(np.mean(lost))]
    return Deviation(*map(float, [*monitor, max(maps, default=0), *boxes]))


def _compare_boxes(ours: Tensors, theirs: Tensors) -> tuple[float, float]:
    sides = []
    for side in (ours, theirs):
        # A head that predicts distances directly can turn an unsure box inside out.
        xyxy = np.sort(side["xyxy"].reshape(-1, 2, 2), 1).reshape(-1, 4)
        sides.append(Detections(xyxy, side["confidence"], side["class_id"]))
    # Sorted confidences also show duplicates, which every box having a partner would not.
    ranked = [np.pad(side.confidence, (0, _BEST_FEW))[:_BEST_FEW] for side in sides]
    lost = []
    for some, others in (sides, sides[::-1]):
        best = some.select(np.arange(min(len(some), _BEST_FEW)))
        lost += [*~best.found_in(others, _SAME_BOX)]
    return float(abs(ranked[0] - ranked[1]).mean()), float(np.mean(lost or [0]))
