import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from ultralytics import YOLO

from degman_core import DegmanError, Detections, Pipeline
from degman_core.assets import street_picture
from degman_core.degradations import degrade
from degman_core.errors import FrameError, InferenceError
from degman_core.evaluation.faults import blank_frames, impaired_frames
from degman_core.frames import Frame, open_source
from degman_core.models.detector import load_detector, with_rounding_noise
from degman_core.models.weights import SHIPPED_ENHANCER
from degman_core.watch import watch


def predicted(model, bgr, **options):
    boxes = model.predict(bgr, verbose=False, **options)[0].boxes.numpy()
    return Detections(boxes.xyxy, boxes.conf, boxes.cls.astype(int))


@pytest.fixture(scope="module")
def rounded(yolo11n, tmp_path_factory):
    """A copy of the detector that differs by 8-bit rounding."""
    path = tmp_path_factory.mktemp("rounded") / "yolo11n.pt"
    torch.save({"model": with_rounding_noise(load_detector(yolo11n, fuse=False), 99_999)}, path)
    return Pipeline.load(path, precision="fp32")


@pytest.fixture(params=["loaded", "rounded", "monitor_alone"])
def each_monitor(request, configured):
    return configured(request.getfixturevalue(request.param))


@pytest.mark.parametrize(
    ("weights", "backend"), [("yolo11n", "openvino"), ("yolo11n", "torch"), ("yolov8n", "openvino")]
)
def test_boxes_match_those_of_ultralytics(request, weights, backend, data, kitti, bdd):
    path = request.getfixturevalue(weights)
    ours, theirs = Pipeline.load(path, backend=backend, precision="fp32", enhance="off"), YOLO(path)
    coco = list(open_source(data / "coco/images/train").images())[:12]
    matches = []
    for frame in (*kitti[:3], *bdd[:6], *coco):
        expected, found = predicted(theirs, frame, iou=0.7), ours(frame).detections
        matches += expected.select(expected.confidence > 0.5).found_in(found, 0.9).tolist()
        assert abs(len(found) - len(expected)) <= 1
    assert len(matches) > 40
    assert np.mean(matches) >= 0.97


def test_healthy_drives_never_close_the_gate(each_monitor, kitti, highway):
    for frames, rate in ((kitti, 10), (highway[::2], 12.5)):
        stream = (Frame(index / rate, image) for index, image in enumerate(frames))
        for scored, verdict in watch(each_monitor, stream):
            assert scored.level == "nominal"
            assert verdict.safe == (scored.frame.stamp >= 1)


def test_few_healthy_dash_camera_frames_are_flagged(each_monitor, bdd):
    assert np.mean([each_monitor(frame).level != "nominal" for frame in bdd]) <= 0.09


def test_blank_frames_are_unsafe_under_any_calibration(each_monitor, bdd):
    default = each_monitor.calibration
    lax = default.conditions[0].model_copy(update={"threshold": 1.99})
    each_monitor.calibration = default.model_copy(update={"conditions": (lax,)})
    for seed, like in enumerate((bdd[0], bdd[0][:480, :640], bdd[0][:240, :320])):
        for name, frame in blank_frames(like, np.random.default_rng(seed)).items():
            result = each_monitor(frame)
            assert (result.level, result.retention) == ("unsafe", 0), name


def test_covered_smeared_and_blown_out_frames_are_never_nominal(each_monitor, kitti, highway):
    for seed, frame in enumerate((*kitti[::3], *highway[::60])):
        for name, impaired in impaired_frames(
            frame, Detections.empty(), np.random.default_rng(seed)
        ).items():
            assert name == "blob over 5%" or each_monitor(impaired).level != "nominal", name


def test_shipped_weights_attach_to_a_rounded_copy_but_not_to_another_detector(
    rounded, yolov8n, caplog, tmp_path
):
    assert (rounded.engine.spec.monitor, rounded.engine.spec.enhancer) == (0, True)
    other = Pipeline.load(shutil.copyfile(yolov8n, tmp_path / "run{best}.pt"))
    assert (other.engine.spec.monitor, other.engine.spec.enhancer) == (1, False)
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "degman train monitor" in warning
    assert "degman train enhancer" in warning
    with pytest.raises(DegmanError, match="enhancer does not fit"):
        Pipeline.load(yolov8n, enhancer=SHIPPED_ENHANCER)


@pytest.mark.parametrize(
    ("operator", "regime"),
    [
        ("fog", "fog"),
        ("lens_blur", "blur"),
        ("sensor_noise", "noise"),
        ("snow", "precipitation"),
        ("blockage", "blocked"),
    ],
)
def test_the_regime_names_the_cause(pipeline, kitti, operator, regime):
    assert pipeline(degrade(kitti[0], operator, 4, np.random.default_rng(0))).regime == regime


def test_retention_tells_jpeg_from_mud(pipeline):
    picture, rng = (
        cv2.resize(street_picture(), (480, 640), interpolation=cv2.INTER_AREA),
        np.random.default_rng(0),
    )
    jpeg, mud = (
        pipeline(degrade(picture, "jpeg", 3.5, rng)),
        pipeline(degrade(picture, "mud", 6, rng)),
    )
    assert (jpeg.level, mud.level) == ("degraded", "unsafe")


def test_lit_night_streets_are_not_unsafe(pipeline, data):
    assert "unsafe" not in {
        pipeline(frame).level for frame in open_source(data / "bdd/images/night").images()
    }


def test_no_state_carries_between_frames(pipeline, kitti, bdd):
    foggy = degrade(kitti[0], "fog", 3, np.random.default_rng(0))
    results = [pipeline(frame) for frame in (kitti[0], foggy, foggy, bdd[0], foggy, kitti[0])]
    for first, later in ((0, 5), (1, 2), (1, 4)):
        assert results[first].s_deg == pytest.approx(results[later].s_deg, abs=1e-4)
        np.testing.assert_allclose(
            results[first].detections.xyxy, results[later].detections.xyxy, atol=0.05
        )


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (3000, 2), (31, 33), (2160, 3840)])
def test_any_size_gives_a_result(pipeline, shape):
    result = pipeline(cv2.resize(street_picture(), shape[::-1]))
    assert np.isfinite(result.s_deg)
    assert (result.detections.xyxy <= np.tile(shape[::-1], 2)).all()


def test_views_and_read_only_arrays_give_the_same_result(pipeline, kitti):
    view = kitti[0][:, ::-1]
    view.flags.writeable = False
    assert pipeline(view).s_deg == pytest.approx(pipeline(view.copy()).s_deg, abs=1e-4)


@pytest.mark.parametrize(
    "frame", [None, np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_what_is_not_a_frame_is_refused(monitor_alone, frame):
    with pytest.raises(FrameError):
        monitor_alone(frame)


@pytest.mark.parametrize("output", ["embedding", "retention", "confidence", "boxes"])
def test_nan_is_an_error_and_never_a_level(pipeline, kitti, monkeypatch, output):
    run = pipeline.engine.run
    monkeypatch.setattr(
        pipeline.engine,
        "run",
        lambda *a, **k: [
            {n: v * np.nan if n == output else v for n, v in found.items()}
            for found in run(*a, **k)
        ],
    )
    with pytest.raises(InferenceError, match="NaN"):
        pipeline(kitti[0])
    with pytest.raises(InferenceError):
        pipeline.self_test()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detector": "model.onnx"}, r"Ultralytics \.pt file"),
        ({"detector": "no/such.pt"}, "do not exist"),
        ({"detector": "unheard-of.pt"}, "publishes none"),
        ({"confidense": 0.5}, "did you mean 'confidence'"),
        ({"confidence": 25}, "confidence is 25"),
        ({"detector": None, "monitor": __file__}, "not a degman weight file"),
        ({"detector": None, "backend": "torch", "device": "cuda:63"}, "no such GPU"),
        ({"detector": None, "backend": "openvino", "device": "cuda"}, "runs on the CPU"),
        ({"detector": None, "precision": "int8"}, "needs int8_data"),
        ({"detector": None, "precision": "int8", "int8_data": "nowhere"}, "does not exist"),
        ({"detector": None, "precision": "int8", "int8_data": "."}, "needs a detector"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(DegmanError, match=message):
        Pipeline.load(**settings)


def test_a_warm_start_imports_no_torch_and_opens_no_socket(loaded, yolo11n):
    code = (
        "import sys; events = []; sys.addaudithook(lambda name, _: events.append(name));"
        "from degman_core import Pipeline; from degman_core.assets import street_picture;"
        f"pipeline = Pipeline.load({str(yolo11n)!r}, device='cpu'); pipeline.self_test();"
        "assert len(pipeline(street_picture()).detections) >= 4;"
        "assert not {'torch', 'ultralytics'} & sys.modules.keys();"
        "assert sys.modules['openvino_telemetry'] is None;"
        "assert not {'socket.connect', 'socket.getaddrinfo'} & {*events}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
