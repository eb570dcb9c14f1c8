"""A YOLO head's raw predictions, and their loss against soft labels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.nn.modules import OBB, Detect
from ultralytics.utils.metrics import bbox_iou
from ultralytics.utils.tal import TaskAlignedAssigner, dist2bbox, make_anchors

from degman_core.models.detector import run_branch

_BOX_WEIGHT = 5.0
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


def label_loss(head: Any, found: Predictions, labels: Tensor) -> Tensor:
    """Ultralytics' assignment, with each label's class scores as the target of its anchors.

    Hard targets would turn every doubtful bus into a certain truck.
    """
    xyxy, scores = labels[..., :4], labels[..., 4:]
    best, class_id = scores.max(2, keepdim=True)
    assigner = TaskAlignedAssigner(
        1 if head.end2end else 10, scores.shape[2], 0.5, 6.0, head.stride.tolist()
    )
    _, boxes, fit, chosen, index = assigner(
        found.logits.detach().sigmoid(),
        found.xyxy.detach(),
        found.anchors,
        class_id,
        xyxy,
        best > 0,
    )
    wanted = scores.gather(1, index[..., None].expand_as(fit))
    wanted = (wanted * fit.sum(2, keepdim=True) / _USUAL_OVERLAP).clamp(max=0.97)
    weight = wanted.amax(2)[chosen]
    overlap = bbox_iou(found.xyxy[chosen], boxes[chosen], xywh=False, CIoU=True)[:, 0]
    loss = functional.binary_cross_entropy_with_logits(found.logits, wanted, reduction="sum")
    loss = loss + _BOX_WEIGHT * ((1 - overlap) * weight).sum()
    return loss / (weight.sum() + len(labels))
