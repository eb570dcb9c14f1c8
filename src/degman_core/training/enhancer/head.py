"""A YOLO head's raw predictions, and their loss against soft labels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.nn.modules import OBB, Detect
from ultralytics.utils.metrics import bbox_iou
from ultralytics.utils.tal import dist2bbox, make_anchors

from degman_core.models.detector import run_branch

_BOX_WEIGHT = 5.0
# In pixels, so that even the smallest box holds some anchors.
_LEAST_REACH = 6
# A label's confidence already allows for a box that fits about this well.
_USUAL_OVERLAP = 0.9


class Predictions(NamedTuple):
    """N x anchors x values, in the view's pixels."""

    xyxy: Tensor
    logits: Tensor
    anchors: Tensor


def has_anchors(detector: Any) -> bool:
    """Whether the detector predicts an upright box at each anchor, as this module needs."""
    return isinstance(head := detector.model[-1], Detect) and not isinstance(head, OBB)


def predict(head: Any, levels: Any) -> Predictions:
    distances, logits = (
        torch.cat([level.flatten(2) for level in run_branch(head, name, levels)], 2).float()
        for name in ("box_head", "cls_head")
    )
    with torch.autocast(logits.device.type, enabled=False):
        anchors, strides = make_anchors([level[:1, :1].float() for level in levels], head.stride)
        xyxy = dist2bbox(head.dfl(distances).transpose(1, 2), anchors, xywh=False) * strides
    return Predictions(xyxy, logits.transpose(1, 2), anchors * strides)


@torch.no_grad()
def _assign(found: Predictions, labels: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Each anchor's label, and how well it fits; 0 for background. This is TOOD's assignment.

    Ultralytics has it too, but changes its arguments between patch releases.
    """
    xyxy, (best, class_id) = labels[:, :, None, :4], labels[..., 4:].max(2)
    middle, reach = (xyxy[..., :2] + xyxy[..., 2:]) / 2, (xyxy[..., 2:] - xyxy[..., :2]) / 2
    inside = ((found.anchors - middle).abs() < reach.clamp(min=_LEAST_REACH)).all(3)
    overlap = (
        bbox_iou(xyxy, found.xyxy[:, None], xywh=False)[..., 0] * inside * (best > 0)[..., None]
    )
    score = found.logits.transpose(1, 2).take_along_dim(class_id[..., None], 1).sigmoid()
    alignment = score.sqrt() * overlap**6
    overlap = overlap * (alignment >= alignment.topk(most, 2).values[..., -1:])
    index = overlap.argmax(1)
    alignment = alignment * overlap.sign() / (alignment.amax(2, keepdim=True) + 1e-12)
    return index, (alignment * overlap.amax(2, keepdim=True)).gather(1, index[:, None])[:, 0]


def label_loss(head: Any, found: Predictions, labels: Tensor) -> Tensor:
    """Each label's class scores are the target of its anchors.

    Hard targets would turn every doubtful bus into a certain truck.
    """
    index, fit = _assign(found, labels, 1 if head.end2end else 10)
    assigned, chosen = labels.take_along_dim(index[..., None], 1), fit > 0
    boxes = assigned[..., :4]
    wanted = (assigned[..., 4:] * fit[..., None] / _USUAL_OVERLAP).clamp(max=0.97)
    weight = wanted.amax(2)[chosen]
    overlap = bbox_iou(found.xyxy[chosen], boxes[chosen], xywh=False, CIoU=True)[:, 0]
    loss = functional.binary_cross_entropy_with_logits(found.logits, wanted, reduction="sum")
    loss = loss + _BOX_WEIGHT * ((1 - overlap) * weight).sum()
    return loss / (weight.sum() + len(labels))
