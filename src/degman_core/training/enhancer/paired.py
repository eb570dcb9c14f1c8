"""Pre-training an enhancer: make a degraded view's features those of the clean view."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.nn.modules import Detect

from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.models.detector import (
    head_branches,
    layer_input,
    normalise,
    output_shapes,
    run_layers,
)
from degman_core.models.enhancer import Enhancer, EnhancerArchitecture
from degman_core.training import ranks
from degman_core.training.enhancer_recipe import PairedRecipe
from degman_core.training.images import ImagePool
from degman_core.training.loading import generate
from degman_core.training.loop import descend, fit
from degman_core.training.monitor.taps import STEM_TAPS
from degman_core.training.views import Shot

# Features are matched this many layers past the stem, and where they enter the head.
_NEAR_LAYER = 2
# Each clean view is degraded this often, which saves passes of the teacher.
_VARIANTS = 2


def _make_batch(
    pool: ImagePool, recipe: PairedRecipe, rng: np.random.Generator
) -> tuple[Image, Image]:
    clean, degraded = [], []
    for _ in range(ranks.share(recipe.batch // _VARIANTS)):
        shot = Shot.take(pool.draw(rng), recipe.views, rng)
        clean.append(shot.view([], rng))
        for _ in range(_VARIANTS):
            composition = [] if rng.random() < recipe.clean_share else recipe.views.composition(rng)
            degraded.append(shot.view(composition, rng))
    return np.stack(clean), np.stack(degraded)


def _distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Each image's error over the teacher's spread. The root keeps hopeless views from ruling."""
    error = (student.unflatten(0, (-1, _VARIANTS)) - teacher[:, None]).square().mean((2, 3, 4))
    variance = (teacher - teacher.mean((0, 2, 3), keepdim=True)).square().mean()
    return (error / variance + 1e-4).sqrt().mean()


def _class_loss(head: Any, student: list[Tensor], teacher: list[Tensor]) -> Tensor:
    """Match the class scores, which features alone leave timid: the mean of two guesses is weak."""
    branches = head_branches(head)["cls_head"]
    divergence = mass = torch.zeros((), device=student[0].device)
    for branch, ours, theirs in zip(branches, student, teacher, strict=True):
        target = branch(theirs).repeat_interleave(_VARIANTS, 0)
        scores = target.sigmoid()
        entropy = functional.binary_cross_entropy_with_logits
        divergence = (
            divergence
            + entropy(branch(ours), scores, reduction="sum")
            - entropy(target, scores, reduction="sum")
        )
        mass = mass + scores.sum()
    return divergence / (mass + 5 * len(student[0]))


def _loss(enhancer: Enhancer, detector: Any, clean: Tensor, degraded: Tensor) -> Tensor:
    *body, head = detector.model
    teacher = run_layers(body, clean)
    student = run_layers(
        body, degraded, enhancer(degraded, run_layers(body[: enhancer.depth], degraded))
    )
    near = enhancer.depth - 1 + _NEAR_LAYER
    ours, theirs = (list(layer_input(head, clean, outputs)) for outputs in (student, teacher))
    loss = 0.6 * _distance(student[near], teacher[near]) + sum(map(_distance, ours, theirs)) / len(
        ours
    )
    return loss + 0.15 * _class_loss(head, ours, theirs) if isinstance(head, Detect) else loss


def new_enhancer(detector: Any, pool: ImagePool, recipe: PairedRecipe, seed: int) -> Enhancer:
    """An identity enhancer whose inputs are standardised for these images."""
    torch.manual_seed(seed)
    channels, strides = output_shapes(detector, len(STEM_TAPS))
    device = next(detector.parameters()).device
    enhancer = Enhancer(
        EnhancerArchitecture(channels=tuple(channels), strides=tuple(strides)), detector
    )
    enhancer.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    rng = np.random.default_rng([seed, 0])
    views = (torch.from_numpy(_make_batch(pool, recipe, rng)[1]) for _ in range(16 * ranks.count()))
    images = (normalise(batch.to(device)) for batch in views)
    moments = torch.cat(
        [
            enhancer.moments(image, run_layers(detector.model[: enhancer.depth], image))
            for image in images
        ]
    )
    enhancer.moment_mean, enhancer.moment_spread = moments.mean((0, 1)), moments.std((0, 1)) + 1e-3
    return enhancer


def pretrain(
    enhancer: Enhancer,
    detector: Any,
    pool: ImagePool,
    recipe: PairedRecipe,
    seed: int,
    checkpoint: Path,
) -> None:
    device = next(detector.parameters()).device
    rate = recipe.learning_rate
    stem = set(enhancer.stem.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in enhancer.parameters() if parameter not in stem]},
        {"params": list(enhancer.stem.parameters()), "lr": rate / 2},
    ]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), weight_decay=0, foreach=True)

    def update(batch: tuple[Any, Any], step: int) -> Tensor:
        clean, degraded = (normalise(views.to(device)) for views in batch)
        loss = _loss(enhancer, detector, clean, degraded)
        descend(optimiser, loss)
        return loss

    torch.set_num_threads(cores())
    fit(
        "Pre-training",
        enhancer.train(),
        [optimiser],
        recipe.steps,
        lambda steps: generate(
            lambda index: _make_batch(pool, recipe, np.random.default_rng([seed, 1, index])),
            [*map(ranks.own_index, steps)],
        ),
        update,
        checkpoint,
        seed,
    )
    enhancer.eval()
