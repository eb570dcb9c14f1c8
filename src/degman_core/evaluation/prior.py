"""The Deep Channel Prior: channel correlations cluster by degradation where raw features do not."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional

from degman_core.errors import DegmanError
from degman_core.evaluation.corruptions import Corrupter
from degman_core.evaluation.plots import plot_maps
from degman_core.frames.frame import Image
from degman_core.models.detector import load_detector, normalise, run_layers
from degman_core.models.tapping import gram

_KINDS = ("clean", "fog", "motion_blur", "gaussian_noise", "snow")
_SEVERITY, _SIDE, _FOLDS = 4, 224, 5


def plot_prior(
    detector: Path, images: Iterable[Image], corrupt: Corrupter, path: Path
) -> dict[str, float]:
    """Returns how often a vector's nearest neighbours from other images share its degradation."""
    stem = load_detector(detector).model[:3]
    raw, correlations = [], []
    for image in images:
        small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        views = np.stack([small, *(corrupt(small, kind, _SEVERITY) for kind in _KINDS[1:])])
        features = run_layers(stem, normalise(torch.from_numpy(views)))[-1]
        raw.append(functional.avg_pool2d(features, 4).flatten(1))
        correlations.append(gram(features).flatten(1))
    if len(raw) < _FOLDS:
        raise DegmanError(f"the picture needs at least {_FOLDS} images")
    panels = {
        "Raw features": torch.cat(raw).numpy(),
        "Gram matrices": torch.cat(correlations).numpy(),
    }
    labels, groups = np.tile(_KINDS, len(raw)), np.arange(len(raw)).repeat(len(_KINDS))
    plot_maps(panels, labels, path)
    return {
        title: 100
        * cross_val_score(
            KNeighborsClassifier(), vectors, labels, groups=groups, cv=GroupKFold(_FOLDS)
        ).mean()
        for title, vectors in panels.items()
    }
