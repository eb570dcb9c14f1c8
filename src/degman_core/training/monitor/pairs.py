"""Contrastive batches: pairs of different images under one composition of degradations."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import REGIMES, distortions, fields
from degman_core.degradations.catalogue import Composition
from degman_core.degradations.damage import damage
from degman_core.degradations.fields import Array
from degman_core.frames.frame import Image
from degman_core.frames.masks import paint_over
from degman_core.training.images import ImagePool
from degman_core.training.monitor.recipe import MonitorRecipe
from degman_core.training.views import Shot, ViewRecipe, half_crop

# Views come in fours: a pair, then another pair or the first one's hard negatives.
GROUP = 4
# A few damaged rows change little of the picture, yet the stream is broken.
_LEAST_CORRUPT_DAMAGE = 0.45
# Rows that repeat a black sky change nothing, and must not teach that night is damage.
_MOST_CORRUPT_GAIN = 6
_RECORDED_SHARE, _MASKED_SHARE = 0.4, 0.08


class Pairs(NamedTuple):
    """Rows 2k and 2k + 1 are a positive pair. Fields are arrays or tensors."""

    views: Any
    # 0 for a pristine view; NaN for a hard negative, which has no clean counterpart.
    damage: Any
    # Which regimes the composition holds.
    regimes: Any
    # 2 x rows x columns: soiling and occlusion.
    masks: Any
    # Quarter turns from upright.
    turns: Any
    # The teacher's embedding, or an empty one.
    taught: Any


def make_pairs(
    pool: ImagePool, recipe: MonitorRecipe, views: ViewRecipe, groups: int, rng: Generator
) -> Pairs:
    rows: list[Pairs] = []
    for _ in range(groups):
        first, second = (
            [] if rng.random() < recipe.pristine_share else views.composition(rng) for _ in range(2)
        )
        shots = [_shot(pool, recipe, views, rng) for _ in range(2)]
        rows += [_row(*shot, first, rng) for shot in shots]
        if rng.random() < recipe.hard_negative_share:
            rows += [
                row._replace(views=half_crop(row.views), damage=np.nan, regimes=row.regimes & False)
                for row in rows[-2:]
            ]
            continue
        # Seeing one scene both ways shows what the degradation changed, and saves time.
        shots = shots if first or second else [_shot(pool, recipe, views, rng) for _ in range(2)]
        rows += [_row(*shot, second, rng) for shot in shots]
    pairs = Pairs(*(np.stack(column) for column in zip(*rows, strict=True)))
    return pairs._replace(damage=pairs.damage.astype(np.float32))


def _shot(
    pool: ImagePool, recipe: MonitorRecipe, views: ViewRecipe, rng: Generator
) -> tuple[Shot, int]:
    upright_frame = views.size[0] < views.size[1]
    if recipe.readout != "grid" or rng.random() >= recipe.rotated_share * (1 + upright_frame):
        return Shot.draw(pool, views, rng), 0
    quarters = int(rng.choice([1, 3] if upright_frame else [1, 2, 2, 2, 3]))
    unturned = views.model_copy(update={"size": views.size[:: (-1) ** quarters]})
    return Shot.draw(pool, unturned, rng).turned(quarters), quarters


def _row(shot: Shot, turns: int, composition: Composition, rng: Generator) -> Pairs:
    regimes = [operator.regime for operator, _ in composition]
    view, *masks = shot.covered_view(composition, rng)
    harm = damage(shot.view([], rng), view) if composition else 0.0
    if "corrupt" in regimes:
        harm = max(harm, min(_LEAST_CORRUPT_DAMAGE, _MOST_CORRUPT_GAIN * harm))
    if rng.random() < _RECORDED_SHARE:
        view = _recorded(view, rng)
    if rng.random() < _MASKED_SHARE:
        view, masks = _masked(view, masks, rng)
    nothing = np.zeros(0, np.float32)
    return Pairs(view, harm, np.isin(REGIMES, regimes), np.stack(masks), turns, nothing)


def _masked(view: Image, masks: list[Array], rng: Generator) -> tuple[Image, list[Array]]:
    """As the setting `mask` would paint over a bonnet, a flank or a mast."""
    height, width = view.shape[:2]
    x, y = fields.coordinates(view)
    x, y = x / width - 0.5, y / height - 0.5
    along = [y, y, x, -x, -y, np.hypot(x, y), -np.abs(x + rng.uniform(-0.4, 0.4))][rng.integers(7)]
    field = along + fields.smooth_field(view, width / 2, rng) * rng.choice(
        [0, rng.uniform(0, 0.15)]
    )
    hidden = fields.top_share_mask(field, rng.uniform(0.05, 0.55), 1e-5) > 0.5
    cells = cv2.resize(
        hidden.astype(np.float32), masks[0].shape[::-1], interpolation=cv2.INTER_AREA
    )
    return paint_over(view, hidden), [mask * (1 - cells) for mask in masks]


def _recorded(view: Image, rng: Generator) -> Image:
    """A camera adds its grain and compression after the lens, so dirt is not free of them."""
    grain = fields.three_channels(fields.normal(view.shape[:2], rng) * rng.uniform(0, 0.1) ** 2)
    return fields.to_uint8(
        distortions.jpeg(fields.to_float(view) + grain, rng.uniform(78, 97), rng)
    )
