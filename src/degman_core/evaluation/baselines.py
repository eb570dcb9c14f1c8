"""Simpler monitors to compare S_deg with. A higher score means more degraded."""

from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.covariance import LedoitWolf

from degman_core.evaluation.statistics import Array
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.models.detector import load_detector, normalise, run_layers
from degman_core.results import Detections

_GRID = 5
_FOLDS = 5


def top_three_doubt(detections: Detections) -> float:
    return 1 - float(detections.confidence[:3].sum()) / 3


def block_rules(bgr: Image) -> float:
    """Rules on a 5 x 5 grid, after Autoware's image diagnostics. 1 or more is an alarm."""
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    grey = cv2.resize(grey, (max(round(480 * grey.shape[1] / len(grey)), _GRID), 480)).astype(
        np.float32
    )
    alarm = 0.0
    blocks = [
        block for row in np.array_split(grey, _GRID) for block in np.array_split(row, _GRID, 1)
    ]
    mean = np.array([block.mean() for block in blocks])
    dark = np.array([(block <= 10).mean() for block in blocks])
    detail = np.array([np.log1p(np.abs(np.fft.rfft2(block))).mean() for block in blocks])
    unclaimed = np.ones(len(blocks), bool)
    # The first rule that matches a block claims it.
    for rule, limit in (
        (mean < 10, 20),
        ((dark > 0.9) & (detail < 0.3), 5),
        ((detail < 4.5) & (mean < 230), 4),
        (mean > 230, 3),
    ):
        alarm = max(alarm, (rule & unclaimed).sum() / limit)
        unclaimed &= ~rule
    return alarm


class PooledFeatures:
    """The mean of each channel of the detector's first three layers."""

    def __init__(self, detector: Path) -> None:
        self._layers = load_detector(detector).model[:3].to(memory_format=torch.channels_last)

    def __call__(self, bgr: Image) -> Array:
        box = Letterbox.fit(bgr.shape[1::-1], 640)
        image = normalise(torch.from_numpy(box.pad(box.resize(bgr)))[None])
        return torch.cat(
            [output.mean((0, 2, 3)) for output in run_layers(self._layers, image)]
        ).numpy()


def density_scores(features: Array, clean: Array, image: Array) -> Array:
    """Mahalanobis distance to the clean images, each scored by a fit that has not seen it."""
    features = features / (features[clean].std(0) + 1e-6)
    scores = np.zeros(len(features))
    for fold in range(_FOLDS):
        if (held_out := image % _FOLDS == fold).any():
            scores[held_out] = (
                LedoitWolf().fit(features[clean & ~held_out]).mahalanobis(features[held_out])
            )
    return scores
