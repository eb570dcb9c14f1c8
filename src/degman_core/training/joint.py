"""The paper's joint form: the detector keeps learning to detect while the monitor shapes it."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from ultralytics.cfg import get_cfg
from ultralytics.data import YOLODataset
from ultralytics.nn.modules import Detect

from degman_core.errors import DegmanError
from degman_core.storage import replacing

_BATCH = 8


class DetectionTask:
    """The detector's own loss on a folder of images with Ultralytics labels."""

    def __init__(self, detector: Any, images: Path, size: int) -> None:
        if not isinstance(detector.model[-1], Detect):
            raise DegmanError("joint training supports YOLO detectors, not RT-DETR")
        self.detector, self._saved_args = detector, detector.args
        detector.args = get_cfg()
        self._dataset = YOLODataset(
            img_path=str(images),
            imgsz=size,
            augment=False,
            hyp=detector.args,
            data={"names": detector.names},
        )
        if not any(len(label["cls"]) for label in self._dataset.labels):
            raise DegmanError(
                f"joint training needs labels, in a 'labels' folder beside that of {images}"
            )

    def loss(self) -> Tensor:
        """On a batch drawn from torch's generator, which the training loop seeds."""
        rows = torch.randint(len(self._dataset), (_BATCH,)).tolist()
        batch = YOLODataset.collate_fn([self._dataset[row] for row in rows])
        device = next(self.detector.parameters()).device
        batch = {
            key: value.to(device) if torch.is_tensor(value) else value
            for key, value in batch.items()
        }
        batch["img"] = batch["img"].float() / 255
        loss: Tensor = self.detector.loss(batch)[0].sum() / _BATCH
        return loss

    def save(self, path: Path) -> None:
        tuned = copy.deepcopy(self.detector).cpu()
        tuned.criterion, tuned.args = None, self._saved_args
        with replacing(path) as scratch:
            torch.save({"model": tuned, "train_args": self._saved_args}, scratch)
