"""Contrastive batches: pairs of different images under one composition of degradations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from degman_core.degradations import REGIMES
from degman_core.degradations.damage import damage
from degman_core.training.images import ImagePool
from degman_core.training.views import Shot, ViewRecipe, half_crop

# Views come in fours: a pair, then another pair or the first one's hard negatives.
GROUP = 4


class Pairs(NamedTuple):
    """Rows 2k and 2k + 1 are a positive pair. Fields are arrays or tensors."""

    views: Any
    # 0 for a pristine view; NaN for a hard negative, which has no clean counterpart.
    damage: Any
    # Which regimes the composition holds.
    regimes: Any


def make_pairs(
    pool: ImagePool, recipe: ViewRecipe, groups: int, pristine: float, hard: float, rng: Generator
) -> Pairs:
    """`pristine` is the share of pairs left clean, `hard` that of groups with hard negatives."""
    rows: list[Pairs] = []
    for _ in range(groups):
        first = _pair(pool, recipe, pristine, rng)
        if rng.random() < hard:
            second = [Pairs(half_crop(row.views), np.nan, row.regimes & False) for row in first]
        else:
            second = _pair(pool, recipe, pristine, rng)
        rows += first + second
    views, damages, regimes = (np.stack(column) for column in zip(*rows, strict=True))
    return Pairs(views, damages.astype(np.float32), regimes)


def _pair(pool: ImagePool, recipe: ViewRecipe, pristine: float, rng: Generator) -> list[Pairs]:
    composition = [] if rng.random() < pristine else recipe.composition(rng)
    regimes = np.isin(REGIMES, [operator.regime for operator, _ in composition])
    rows = []
    for _ in range(2):
        shot = Shot.take(pool.draw(rng), recipe, rng)
        view = shot.view(composition, rng)
        rows.append(Pairs(view, damage(shot.view([], rng), view) if composition else 0.0, regimes))
    return rows
