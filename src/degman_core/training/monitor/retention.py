"""Teaching a monitor how much of the detector's output a degraded frame keeps."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.models.monitor import Monitor
from degman_core.runtime.spec import Engine
from degman_core.storage import atomic_write
from degman_core.survival import survivors
from degman_core.training.detections import detect_view
from degman_core.training.images import ImagePool
from degman_core.training.loading import generate
from degman_core.training.views import Shot, ViewRecipe

# Retention depends on how large objects are, so these views are close to whole frames.
FRAME_SIZE = (640, 448)
# A scene is one clean view and the rest degraded.
SCENE_VIEWS = 8
_FIT_STEPS = 600

Scenes = Callable[[int], Image]


def make_scene(pool: ImagePool, recipe: ViewRecipe, rng: np.random.Generator) -> Image:
    shot = Shot.draw(
        pool, recipe.model_copy(update={"size": FRAME_SIZE, "healthy_share": 0.4}), rng
    )
    compositions = [[], *(recipe.composition(rng) for _ in range(SCENE_VIEWS - 1))]
    return np.stack([shot.view(composition, rng) for composition in compositions])


def measure_retention(
    scenes: Scenes, indices: range, engine: Callable[[], Engine], folder: Path
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each useful scene's views, with the (survivors, confident) count of each. Counts are kept."""
    progress = tqdm(indices, "Measuring retention", disable=None)
    for index, views in zip(progress, generate(scenes, indices), strict=True):
        path = folder / f"{index}.npy"
        if not path.exists():
            with atomic_write(path) as scratch:
                np.save(scratch, _count_survivors(engine(), np.asarray(views)))
        if len(counts := torch.from_numpy(np.load(path))):
            yield torch.as_tensor(views), counts


def _count_survivors(engine: Engine, views: Image) -> Image:
    clean = detect_view(engine, views[0])
    if not (whole := survivors(clean, clean))[1]:
        return np.zeros((0, 2), int)
    return np.array([whole, *(survivors(clean, detect_view(engine, view)) for view in views[1:])])


def fit_retention(monitor: Monitor, samples: list[tuple[Tensor, Tensor]]) -> None:
    """Fit the retention output to (descriptors, counts), leaving the rest of the monitor alone."""
    if not samples:
        raise DegmanError(
            "the detector is confident of nothing in these images, so retention cannot be learnt; "
            "train on images of what it detects"
        )
    descriptors, counts = (
        torch.cat(column).to(monitor.prototype) for column in zip(*samples, strict=True)
    )
    kept, total = counts.T
    weight = total.sqrt() / total.sqrt().mean()
    head = monitor.estimate_retention.train()
    optimiser = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _FIT_STEPS)
    for _ in range(_FIT_STEPS):
        rows = torch.randint(len(descriptors), (256,))
        loss = functional.binary_cross_entropy(
            head(descriptors[rows])[:, 0], (kept / total)[rows], weight[rows]
        )
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    head.eval()
