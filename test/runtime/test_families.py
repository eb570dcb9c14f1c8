import re

import numpy as np
import pytest
import torch
from ultralytics import RTDETR, YOLO
from ultralytics.nn.tasks import DetectionModel, RTDETRDetectionModel, SegmentationModel

from degman_core import DegmanError, Detections, Pipeline
from degman_core.assets import street_picture
from degman_core.models import weights
from degman_core.models.detector import load_detector, normalise
from degman_core.training.monitor.taps import paper_taps

NAMES = {0: "cone", 1: "gabelstapler", 2: "<b>"}
PICTURE = street_picture()[300:760]


def untrained(kind, config, path):
    """Random weights, with batch norm fitted to a picture so that the outputs vary over it."""
    torch.manual_seed(0)
    model = kind(config, nc=len(NAMES), verbose=False).train()
    model.names = NAMES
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
        model(normalise(torch.from_numpy(PICTURE[None, :448, :640].copy())))
    torch.save({"model": model.eval(), "train_args": {"imgsz": 640, "task": "detect"}}, path)
    return path


@pytest.mark.parametrize(
    ("config", "head", "last_tap"),
    [
        ("yolov9t.yaml", "anchors", 9),
        ("yolov10n.yaml", "anchors", 10),
        ("yolo26n.yaml", "anchors", 10),
        ("yolo26n.yaml", "end-to-end", 10),
        ("yolov8n-p6.yaml", "anchors", 9),
        ("rtdetr-l.yaml", "queries", 9),
    ],
)
def test_every_family_gives_the_boxes_of_ultralytics(config, head, last_tap, tmp_path):
    queries = head == "queries"
    path = untrained(
        RTDETRDetectionModel if queries else DetectionModel, config, tmp_path / "model.pt"
    )
    if head == "end-to-end":
        checkpoint = torch.load(path, weights_only=False)
        checkpoint["model"].end2end = True
        checkpoint["model"].model[-1].fuse()
        torch.save(checkpoint, path)
    boxes = (
        (RTDETR if queries else YOLO)(path)
        .predict(PICTURE, conf=1e-6, verbose=False)[0]
        .boxes.numpy()
    )
    expected = Detections(
        boxes.xyxy.clip(0, np.tile(PICTURE.shape[1::-1], 2)), boxes.conf, boxes.cls.astype(int)
    )

    pipeline = Pipeline.load(path, confidence=1e-6, precision="fp32")
    result = pipeline(PICTURE)
    assert (pipeline.engine.spec.head, result.detections.names) == (head, tuple(NAMES.values()))
    assert result.detections.confidence[0] == pytest.approx(expected.confidence[0], rel=1e-2)
    assert result.detections.select(np.arange(20)).found_in(expected, 0.9).mean() >= 0.9
    assert result.level == "nominal"
    assert paper_taps(load_detector(path))[-1] == last_tap


def test_other_models_and_files_are_refused(tmp_path):
    (tmp_path / "junk.pt").write_text("junk")
    with pytest.raises(DegmanError, match="not an Ultralytics checkpoint"):
        Pipeline.load(tmp_path / "junk.pt")
    with pytest.raises(DegmanError, match="its head is Segment"):
        Pipeline.load(untrained(SegmentationModel, "yolo11n-seg.yaml", tmp_path / "seg.pt"))


def test_weight_files_of_another_kind_or_a_later_format_are_refused(tmp_path):
    with pytest.raises(DegmanError, match="holds enhancer weights"):
        weights.WeightFile.load(weights.SHIPPED_ENHANCER, "monitor")
    weights.WeightFile("monitor", {"format_version": 2}, {}).save(tmp_path / "next.safetensors")
    with pytest.raises(DegmanError, match="upgrade degman"):
        weights.WeightFile.load(tmp_path / "next.safetensors", "monitor")
