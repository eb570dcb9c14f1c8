"""The user's own detector: it gives Ultralytics' boxes, or one line that says why not."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import requests
import torch
from ultralytics import RTDETR, YOLO
from ultralytics.nn import tasks

from degman_core import DegmanError, Pipeline
from degman_core.errors import DetectorUnavailableError
from degman_core.models import weights
from degman_core.models.detector import load_detector
from degman_core.models.locate import locate_detector
from runtime.checkpoints import NAMES, PICTURE, predicted, saved, untrained


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    monkeypatch.setattr(requests, "get", lambda url, **_: pytest.fail(f"asked for {url}"))


def without_nms(model):
    model.end2end = True
    model.model[-1].fuse()


def fine_tuned(model):
    model.model[-1].fuse(model.pe)


def prompt_free(model):
    fine_tuned(model)
    head = model.model[-1]
    vocabulary = torch.nn.ModuleList(branch[-1] for branch in head.cv3)
    for branch in head.cv3:
        branch[-1] = torch.nn.Conv2d(branch[-1].in_channels, 1, 1).requires_grad_(False)
        # So that some anchors are passed over.
        branch[-1].bias[:] = np.log(0.001)
    # It would first run the model, only to make anchors.
    model.forward = lambda _: None
    model.set_vocab(vocabulary, NAMES)
    del model.forward


# A build takes seconds, so families that add no kind of layer to an export run in torch.
@pytest.mark.parametrize(
    ("kind", "config", "change", "backend"),
    [
        (tasks.DetectionModel, "yolov5n.yaml", None, "torch"),
        (tasks.DetectionModel, "yolov8n-p6.yaml", None, "openvino"),
        (tasks.DetectionModel, "yolov9t.yaml", None, "torch"),
        (tasks.DetectionModel, "yolov10n.yaml", None, "torch"),
        (tasks.DetectionModel, "yolo11n.yaml", "grey", "torch"),
        (tasks.DetectionModel, "yolo12n.yaml", None, "torch"),
        (tasks.DetectionModel, "yolo26n-p2.yaml", None, "torch"),
        (tasks.DetectionModel, "yolo26n.yaml", without_nms, "openvino"),
        (tasks.SegmentationModel, "yolo11n-seg.yaml", None, "torch"),
        (tasks.SegmentationModel, "yolo26n-seg.yaml", None, "torch"),
        (tasks.PoseModel, "yolo11n-pose.yaml", None, "torch"),
        (tasks.PoseModel, "yolo26n-pose.yaml", None, "torch"),
        (tasks.OBBModel, "yolov8n-obb.yaml", None, "openvino"),
        (tasks.OBBModel, "yolo26n-obb.yaml", None, "torch"),
        (tasks.WorldModel, "yolov8n-world.yaml", None, "openvino"),
        (tasks.WorldModel, "yolov8n-worldv2.yaml", None, "torch"),
        (tasks.YOLOESegModel, "yoloe-11n-seg.yaml", None, "torch"),
        (tasks.YOLOEModel, "yoloe-11n.yaml", fine_tuned, "torch"),
        (tasks.YOLOEModel, "yoloe-v8n.yaml", prompt_free, "torch"),
        (tasks.RTDETRDetectionModel, "rtdetr-l.yaml", None, "openvino"),
    ],
)
def test_every_family_gives_the_boxes_of_ultralytics(kind, config, change, backend, tmp_path):
    model = untrained(kind, config, channels=1 if change == "grey" else 3)
    if callable(change):
        change(model)
    path = saved(model, tmp_path / "model.pt")
    # Ultralytics suppresses oriented boxes by another measure, so there neither side does.
    iou = 1.0 if "obb" in config else 0.7
    # Ultralytics rounds a colour picture's grey to whole levels, which random weights magnify.
    picture = PICTURE[..., [1, 1, 1]].copy() if change == "grey" else PICTURE
    theirs = predicted((RTDETR if "detr" in config else YOLO)(path), picture, conf=1e-7, iou=iou)
    backend = os.environ.get("DEGMAN_TEST_BACKEND", backend)
    settings = {"backend": backend, "device": "cpu", "precision": "fp32", "enhance": "off"}
    ours = Pipeline.load(path, confidence=1e-7, iou=iou, **settings)(picture).detections
    assert ours.names == tuple(NAMES.values())
    assert theirs.confidence[0] > 1.01 * theirs.confidence[19]
    np.testing.assert_allclose(ours.confidence[:5], theirs.confidence[:5], rtol=0.02)
    for some, others in ((ours, theirs), (theirs, ours)):
        best, good = some.select(np.arange(20)), others.select(np.arange(min(len(others), 30)))
        assert best.found_in(good, 0.9).mean() >= 0.9


@pytest.mark.parametrize("name", ["yolov5s.pt", "ann's best.pt", "BEST.PT"])
def test_a_file_is_loaded_whatever_it_is_called(name, tmp_path):
    path = saved(tasks.DetectionModel("yolov5n.yaml", nc=2, verbose=False), tmp_path / "model.pt")
    assert len(load_detector(locate_detector(path.rename(tmp_path / name))).names) == 2


class Unexportable(torch.nn.Module):
    f, i = -1, 1

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, features):
        return self.layer(features + 0 * torch.special.bessel_j0(features))


def _unexportable(path):
    model = untrained(tasks.DetectionModel, "yolov8n.yaml")
    model.model[1] = Unexportable(model.model[1])
    saved(model, path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("junk"), "not an Ultralytics checkpoint"),
        (lambda path: path.write_bytes(b""), "not an Ultralytics checkpoint"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "not an Ultralytics checkpoint"),
        (lambda path: saved(torch.nn.Conv2d(3, 3, 1), path), "Conv2d"),
        (
            lambda path: saved(tasks.ClassificationModel("yolo11n-cls.yaml", verbose=False), path),
            "predicts no boxes: its head is Classify",
        ),
        (
            lambda path: saved(tasks.DetectionModel("yolo11n.yaml", ch=4, verbose=False), path),
            "takes 4 channels",
        ),
        (
            lambda path: saved(tasks.YOLOEModel("yoloe-11n.yaml", verbose=False), path),
            "has no classes yet",
        ),
        (_unexportable, "cannot be exported.*bessel"),
    ],
)
def test_what_cannot_run_gets_one_line(write, message, tmp_path):
    write(tmp_path / "model.pt")
    with pytest.raises(DegmanError, match=message) as raised:
        Pipeline.load(tmp_path / "model.pt", device="cpu", precision="fp32")
    assert str(raised.value).splitlines() == [str(raised.value)]


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Every download goes to a server of the test's own."""
    answer = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(answer["status"])
            self.end_headers()
            self.wfile.write(answer["body"])

    with HTTPServer(("127.0.0.1", 0), Handler) as server, requests.Session() as session:
        session.trust_env, address = False, f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(requests, "get", lambda _, **options: session.get(address, **options))
        monkeypatch.setenv("DEGMAN_MODELS", str(tmp_path))

        def start(status, body=b""):
            answer.update(status=status, body=body)
            if status:
                threading.Thread(target=server.handle_request, daemon=True).start()
            else:
                server.server_close()

        yield start


@pytest.mark.parametrize(
    ("status", "cause"), [(None, "Connection refused"), (403, "403"), (200, "not the whole file")]
)
def test_a_failed_download_names_its_cause_and_leaves_nothing(serve, status, cause, tmp_path):
    serve(status, b"Please log in")
    with pytest.raises(DetectorUnavailableError, match=f"could not be downloaded .*{cause}"):
        locate_detector("yolov8s.pt")
    assert not [*tmp_path.iterdir()]


def test_a_download_is_kept_in_the_models_folder(serve, tmp_path):
    serve(200, bytes(200_000))
    assert locate_detector("yolov8s.pt") == tmp_path / "yolov8s.pt"
    assert locate_detector("yolov8s.pt").stat().st_size == 200_000


def test_weight_files_of_another_kind_or_a_later_format_are_refused(tmp_path):
    with pytest.raises(DegmanError, match="holds enhancer weights"):
        weights.WeightFile.load(weights.SHIPPED_ENHANCER, "monitor")
    later = {"format_version": weights.FORMAT_VERSION + 1}
    weights.WeightFile("monitor", later, {}).save(tmp_path / "next.safetensors")
    with pytest.raises(DegmanError, match="upgrade degman"):
        weights.WeightFile.load(tmp_path / "next.safetensors", "monitor")
