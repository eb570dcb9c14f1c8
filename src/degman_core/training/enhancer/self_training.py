"""Batches that teach an enhancer to find at a glance what the detector finds on a closer look."""

import numpy as np
from numpy.random import Generator

from degman_core.training import ranks
from degman_core.training.enhancer import paired
from degman_core.training.enhancer.labels import LabelledPool
from degman_core.training.enhancer.scenes import crop, stack_labels
from degman_core.training.enhancer_recipe import EnhancerRecipe


def make_batch(
    clear: LabelledPool, real: LabelledPool, recipe: EnhancerRecipe, long_side: int, rng: Generator
) -> paired.Batch:
    own = recipe.self_training
    synthetic = recipe.paired.model_copy(
        update={"views": recipe.paired.views.model_copy(update={"size": own.size})}
    )
    batch = paired.make_batch(clear, synthetic, long_side, own.synthetic, rng)
    crops = [
        crop(real.draw(rng), own.size, long_side * rng.uniform(0.65, 1.2), rng)
        for _ in range(ranks.share(own.batch))
    ]
    views, labels = zip(*crops, strict=True)
    return paired.Batch(
        batch.clean, np.concatenate([batch.degraded, views]), stack_labels([*batch.labels, *labels])
    )
