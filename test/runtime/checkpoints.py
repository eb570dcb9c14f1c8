"""Checkpoints of every kind with random weights, and what Ultralytics predicts with one."""

import re

import numpy as np
import torch
from ultralytics.nn.tasks import guess_model_task

from degman_core import Detections
from degman_core.assets import stadium_picture, street_picture
from degman_core.frames.letterbox import Letterbox, cover
from degman_core.models.detector import normalise

NAMES = {0: "cone", 1: "gabelstapler", 2: "<b>"}
SIZE = 256
PICTURE = street_picture()[300:760]


def untrained(kind, config, channels=3):
    """Its batch norm is fitted to some pictures, so that the outputs vary over them."""
    torch.manual_seed(0)
    model = kind(config, ch=channels, nc=len(NAMES), verbose=False).train()
    model.names, model.args = NAMES, {"imgsz": SIZE}
    if "yoloe" in config:
        model.set_classes(
            NAMES, torch.nn.functional.normalize(torch.randn(1, len(NAMES), 512), dim=2)
        )
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # A small gain keeps rounding errors from growing layer by layer.
            torch.nn.init.constant_(module.weight, 0.3)
    with torch.no_grad():
        # Near ties in confidence would leave the order of boxes to rounding.
        for name, parameter in model.named_parameters():
            if re.search(r"cv3\.\d\.2\.weight", name):
                parameter *= 20
            elif re.search(r"cv4\.\d\.logit_scale", name):
                parameter += 2
        frame = PICTURE.shape[1::-1]
        box = (
            Letterbox.stretch(frame, SIZE)
            if "detr" in config
            else Letterbox.fit(frame, SIZE, int(max(32, *model.stride)))
        )
        views = [street_picture(), stadium_picture()]
        views = [box.pad(cover(view, box.content)) for view in views]
        image = normalise(torch.from_numpy(np.stack([box.pad(box.resize(PICTURE)), *views])))
        model(image if channels == 3 else image.mean(1, keepdim=True))
    return model.eval()


def saved(model, path):
    torch.save(
        {
            "model": model,
            "train_args": {"imgsz": SIZE, "task": guess_model_task(model) or "detect"},
        },
        path,
    )
    return path


def predicted(model, picture, **options):
    (result,) = model.predict(picture, verbose=False, **options)
    boxes = (result.obb if result.boxes is None else result.boxes).numpy()
    inside = boxes.xyxy.clip(0, np.tile(picture.shape[1::-1], 2))
    return Detections(inside, boxes.conf, boxes.cls.astype(int))
