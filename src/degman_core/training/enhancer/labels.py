"""Soft labels that the detector gives an image when it may look several times, and closer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou, nms
from tqdm import tqdm

from degman_core.degradations.fields import Array
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.models.detector import layer_input, normalise, run_layers
from degman_core.storage import atomic_write
from degman_core.training import ranks
from degman_core.training.enhancer.head import has_anchors, predict
from degman_core.training.images import ImagePool

MOST_LABELS = 100
_LEAST_SCORE = 0.1
_SAME_OBJECT = 0.55
_VEHICLES = {"bicycle", "bus", "car", "motorcycle", "truck"}


class LabelledPool:
    """Each image's labels are rows of xyxy, as shares of its size, and then every class's score."""

    def __init__(
        self,
        images: ImagePool,
        detector: Any,
        sizes: list[int],
        folder: Path,
        repair: Callable[[Image], Image] = np.asarray,
    ) -> None:
        """Labels are kept in `folder`. Each image is labelled, and drawn, after `repair`."""
        self.images, self._repair = images, repair
        self._paths = [folder / path.name for path in images.paths]
        own = range(ranks.rank(), len(images), ranks.count())
        for index in tqdm(own, "Labelling", leave=False, disable=None):
            if not self._paths[index].exists():
                with atomic_write(self._paths[index]) as scratch:
                    np.save(scratch, _label(detector, repair(images[index]), sizes))
        ranks.wait_for_all()
        ids = [4 + class_id for class_id, name in detector.names.items() if name in _VEHICLES]
        self._favoured = [
            n
            for n in range(len(self))
            if has_anchors(detector) and (self[n][1][:, ids] > 0.4).any()
        ]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Image, Array]:
        return self.images[index], np.load(self._paths[index])

    def draw(self, rng: np.random.Generator, favoured: bool = False) -> tuple[Image, Array]:
        """Any image or, if `favoured`, one that shows a vehicle."""
        image, labels = self[
            int(rng.choice(self._favoured if favoured and self._favoured else len(self)))
        ]
        return self._repair(image), labels


@torch.no_grad()
def _label(detector: Any, image: Image, sizes: list[int]) -> Array:
    if not has_anchors(detector):
        return np.zeros((0, 5), np.float32)
    looks = [_look(detector, image, size, bool(n % 2)) for n, size in enumerate(sizes)]
    pooled = torch.cat(looks)
    confidence = pooled[:, 4:].amax(1)
    kept = nms(pooled[:, :4], confidence, _SAME_OBJECT)[:MOST_LABELS]
    objects = pooled[kept[confidence[kept] > _LEAST_SCORE]]
    votes = torch.stack([_vote(objects, look) for look in looks], 1)
    # A small object shows at the larger sizes only, so the two surest looks decide.
    weights, surest = votes[..., 4:].amax(2, keepdim=True).topk(2, 1)
    votes = votes.gather(1, surest.expand(-1, -1, votes.shape[2]))
    xyxy = (votes[..., :4] * weights).sum(1) / weights.sum(1)
    return torch.cat([xyxy, votes[..., 4:].mean(1)], 1).numpy()


def _look(detector: Any, image: Image, size: int, mirrored: bool) -> Tensor:
    box = Letterbox.fit(image.shape[1::-1], size, int(detector.stride.max()))
    content = box.resize(cv2.flip(image, 1) if mirrored else image)
    view = normalise(
        torch.from_numpy(box.pad(content))[None].to(next(detector.parameters()).device)
    )
    *body, head = detector.model
    found = predict(head, layer_input(head, view, run_layers(body, view)))
    rows = torch.cat([found.xyxy[0], found.logits[0].sigmoid()], 1)
    rows = rows[rows[:, 4:].amax(1) > _LEAST_SCORE / 3].cpu()
    rows[:, :4] = torch.from_numpy(box.to_frame(rows[:, :4].numpy()) / np.tile(box.frame, 2))
    if mirrored:
        rows[:, [0, 2]] = 1 - rows[:, [2, 0]]
    # A row that matches nothing stands for a look that missed the object.
    rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
    return torch.cat([rows.new_zeros(1, rows.shape[1]), rows])


def _vote(objects: Tensor, look: Tensor) -> Tensor:
    near = box_iou(objects[:, :4], look[:, :4]) > _SAME_OBJECT
    return look[(near * look[:, 4:].amax(1)).argmax(1)]
