"""The paper's joint form: the detector keeps learning to detect while the monitor shapes it."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.cfg import get_cfg
from ultralytics.nn.modules import Detect

from degman_core.errors import DegmanError
from degman_core.frames.files import list_images, read_image
from degman_core.frames.labels import read_labels
from degman_core.frames.letterbox import Letterbox
from degman_core.models.detector import normalise
from degman_core.storage import atomic_write

_BATCH = 8


class DetectionTask:
    """The detector's own loss on a folder of images with Ultralytics labels."""

    def __init__(self, detector: Any, images: Path, size: int) -> None:
        if not isinstance(detector.model[-1], Detect):
            raise DegmanError("joint training supports YOLO detectors, not RT-DETR")
        self.detector, self._saved_args = detector, detector.args
        detector.args = get_cfg()
        self._size = size
        labels = {path: read_labels(path) for path in list_images(images, recursive=True)}
        self._examples = [(path, boxes) for path, boxes in labels.items() if len(boxes)]
        if not self._examples:
            raise DegmanError(f"joint training needs labels for {images}, in Ultralytics' layout")

    def loss(self) -> Tensor:
        """On a batch drawn from torch's generator, which the training loop seeds."""
        images, targets = [], []
        for number, row in enumerate(torch.randint(len(self._examples), (_BATCH,)).tolist()):
            path, labels = self._examples[row]
            image = read_image(path)
            box = Letterbox.fit(image.shape[1::-1], self._size, stride=self._size)
            images.append(box.pad(box.resize(image)))
            corners = (labels[:, 1:].reshape(-1, 2, 2) * box.content + box.offset) / self._size
            sizes = corners[:, 1] - corners[:, 0]
            targets.append(
                np.c_[np.full(len(labels), number), labels[:, 0], corners.mean(1), sizes]
            )
        device = next(self.detector.parameters()).device
        target = torch.tensor(np.concatenate(targets), dtype=torch.float32, device=device)
        batch = {"batch_idx": target[:, 0], "cls": target[:, 1:2], "bboxes": target[:, 2:]}
        batch["img"] = normalise(torch.from_numpy(np.stack(images)).to(device))
        loss: Tensor = self.detector.loss(batch)[0].sum() / _BATCH
        return loss

    def save(self, path: Path) -> None:
        tuned = copy.deepcopy(self.detector).cpu()
        tuned.criterion, tuned.args = None, self._saved_args
        with atomic_write(path) as scratch:
            torch.save({"model": tuned, "train_args": self._saved_args}, scratch)
