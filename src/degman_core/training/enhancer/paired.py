"""Pre-training an enhancer: give a degraded view the clean view's features, and its objects."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from degman_core.degradations import distortions, fields
from degman_core.degradations.catalogue import OPERATORS, compose
from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.models.detector import (
    layer_input,
    normalise,
    output_shapes,
    run_layers,
    with_rounding_noise,
)
from degman_core.models.enhancer import Enhancer, EnhancerArchitecture
from degman_core.training import ranks
from degman_core.training.enhancer.head import has_anchors, label_loss, predict
from degman_core.training.enhancer.labels import LabelledPool
from degman_core.training.enhancer.scenes import scene, stack_labels
from degman_core.training.enhancer_recipe import PairedRecipe, Schedule
from degman_core.training.loading import generate
from degman_core.training.loop import descend, fit, has_fast_bf16
from degman_core.training.monitor.taps import STEM_TAPS
from degman_core.training.views import Shot

# Features are matched this many layers past the stem, and where they enter the head.
_NEAR_LAYER = 2
# Each clean view is degraded this often, which saves passes of the teacher.
_VARIANTS = 2
_ROUNDED_COPIES = 4
_WEATHER = {"fog": 0.55, "veil": 0.15, "rain": 0.15, "snow": 0.15}


class Batch(NamedTuple):
    """Arrays or tensors. The first degraded views are those of the clean ones, in turn."""

    clean: Any
    degraded: Any
    labels: Any


def _in_weather(shot: Shot, rng: Generator) -> Image:
    """Real weather is milder than the operators' worst, but is tinted and compressed."""
    name = rng.choice([*_WEATHER], p=[*_WEATHER.values()])
    image = compose(shot.image, [(OPERATORS[name], rng.uniform(0.5, 4))], rng).image
    sand = rng.uniform(0, 1) * np.array([0.6, 0.25, 0]) * (rng.random() < 0.25)
    image = image * fields.flat(
        image, fields.tinted(rng.uniform(0.65, 1.05), 0.03, rng) * (1 - sand)
    )
    image = distortions.jpeg(fields.blur(image, rng.uniform(0, 1)), rng.uniform(45, 95), rng)
    return shot.letterbox.resize(fields.to_uint8(image))


def make_batch(
    pool: LabelledPool, recipe: PairedRecipe, long_side: int, count: int, rng: Generator
) -> Batch:
    clean, degraded, labels = [], [], []
    for _ in range(ranks.share(count // _VARIANTS)):
        distant = rng.random() < recipe.distant_share
        shot, objects = scene(pool, recipe.views.size, long_side, distant, rng)
        clean.append(shot.view([], rng))
        for _ in range(_VARIANTS):
            if rng.random() < recipe.clean_share:
                degraded.append(clean[-1])
            elif distant and rng.random() < recipe.weather_share:
                degraded.append(_in_weather(shot, rng))
            else:
                degraded.append(shot.view(recipe.views.composition(rng), rng))
            labels.append(objects)
    return Batch(np.stack(clean), np.stack(degraded), stack_labels(labels))


def _distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Each image's error over the teacher's spread. The root keeps hopeless views from ruling."""
    student, teacher = student[: _VARIANTS * len(teacher)].float(), teacher.float()
    error = (student.unflatten(0, (-1, _VARIANTS)) - teacher[:, None]).square().mean((2, 3, 4))
    variance = (teacher - teacher.mean((0, 2, 3), keepdim=True)).square().mean()
    return (error / variance + 1e-4).sqrt().mean()


def _loss(
    enhancer: Enhancer, detector: Any, batch: Batch, label_weight: float, half: bool
) -> Tensor:
    device = next(detector.parameters()).device
    clean, degraded = (normalise(views.to(device)) for views in batch[:2])
    *body, head = detector.model
    plain = [] if enhancer.filters else run_layers(body[: enhancer.depth], degraded)
    repaired = enhancer(degraded, plain)
    with torch.autocast(device.type, torch.bfloat16, half):
        teacher, student = run_layers(body, clean), run_layers(body, degraded, repaired)
        ours, theirs = (list(layer_input(head, clean, outputs)) for outputs in (student, teacher))
        found = predict(head, ours) if has_anchors(detector) else None
    near = enhancer.depth - 1 + _NEAR_LAYER
    loss = 0.6 * _distance(student[near], teacher[near])
    loss = loss + sum(map(_distance, ours, theirs)) / len(ours)
    if found is None:
        return loss
    return loss + label_weight * label_loss(head, found, batch.labels.to(device))


def new_enhancer(detector: Any, batches: Callable[[int], Batch], seed: int) -> Enhancer:
    """An identity enhancer whose inputs are standardised for these views."""
    torch.manual_seed(seed)
    channels, strides = output_shapes(detector, len(STEM_TAPS))
    device = next(detector.parameters()).device
    enhancer = Enhancer(
        EnhancerArchitecture(channels=tuple(channels), strides=tuple(strides), reads="picture"),
        detector,
    )
    enhancer.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = (normalise(batch.degraded.to(device)) for batch in generate(batches, range(16)))
    with torch.no_grad():
        moments = torch.cat([enhancer.moments(image, []) for image in images])
    enhancer.moment_mean, enhancer.moment_spread = moments.mean((0, 1)), moments.std((0, 1)) + 1e-3
    return enhancer


def train(
    title: str,
    enhancer: Enhancer,
    detector: Any,
    batches: Callable[[int], Batch],
    schedule: Schedule,
    seed: int,
    checkpoint: Path,
) -> None:
    rate, half = schedule.learning_rate, has_fast_bf16(next(detector.parameters()).device)
    stem = set(enhancer.stem.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in enhancer.parameters() if parameter not in stem]},
        {"params": list(enhancer.stem.parameters()), "lr": rate / 2},
    ]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), weight_decay=0, foreach=True)
    # Other copies of these weights differ by rounding.
    detectors = [with_rounding_noise(detector, copy) for copy in range(_ROUNDED_COPIES)]

    def update(batch: Batch, step: int) -> Tensor:
        loss = _loss(enhancer, detectors[step % len(detectors)], batch, schedule.label_weight, half)
        descend(optimiser, loss)
        return loss

    torch.set_num_threads(cores())
    fit(
        title,
        enhancer.train(),
        [optimiser],
        schedule.steps,
        lambda steps: generate(batches, [*map(ranks.own_index, steps)]),
        update,
        checkpoint,
        seed,
    )
    enhancer.eval()
