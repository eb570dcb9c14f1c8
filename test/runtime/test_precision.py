import copy

import cv2
import numpy as np
import pytest
import torch

from degman_core import DegmanError, Pipeline
from degman_core.degradations import degrade
from degman_core.errors import EngineError
from degman_core.export.graph import assemble
from degman_core.models.detector import normalise, run_layers
from degman_core.perception.loading import find_model_files
from degman_core.perception.pipeline import run_together
from degman_core.runtime import accuracy
from degman_core.runtime.openvino_backend import OpenVinoBackend


@pytest.fixture(scope="module")
def int8(yolo11n, data):
    return Pipeline.load(yolo11n, device="cpu", precision="int8", int8_data=data / "kitti")


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_lower_precision_keeps_the_boxes_and_the_levels(request, precision, loaded, yolo11n, bdd):
    lower = request.getfixturevalue("int8") if precision == "int8" else Pipeline.load(yolo11n)
    rng, kept, shifts = np.random.default_rng(0), [], []
    for frame in (*bdd[:20], *(degrade(frame, "sensor_noise", 3, rng) for frame in bdd[:4])):
        ours, theirs = lower(frame), loaded(frame)
        confident = theirs.detections.select(theirs.detections.confidence > 0.5)
        kept += [*confident.found_in(ours.detections, 0.85)]
        shifts.append(ours.s_deg - theirs.s_deg)
    assert len(kept) > 50
    assert np.mean(kept) > 0.95
    assert np.abs(shifts).max() < 0.03
    assert abs(np.mean(shifts)) < 0.01


def test_int8_quantises_most_of_the_detector_and_nothing_that_the_monitor_reads(int8):
    import onnx

    for enhanced in (False, True):
        nodes = onnx.load(int8.engine.graph.onnx(enhanced)).graph.node
        weights = [node.input[1] for node in nodes if node.op_type == "Conv"]
        quantised = [name for name in weights if name.endswith("/dequantised")]
        assert len(quantised) > 65
        assert not [name for name in quantised if name.startswith(("/model.1/", "/model.2/"))]


def test_int8_needs_enough_footage(yolo11n, data):
    single = next((data / "bdd/images/val").iterdir())
    with pytest.raises(DegmanError, match="gives 1 frames; at least 8"):
        Pipeline.load(yolo11n, precision="int8", int8_data=single)


def test_int8_refuses_footage_that_was_read_at_the_wrong_bit_depth(yolo11n, kitti, tmp_path):
    for index, frame in enumerate(kitti):
        cv2.imwrite(str(tmp_path / f"{index}.png"), frame.astype(np.uint16) * 16)
    with pytest.raises(DegmanError, match="nearly black"):
        Pipeline.load(yolo11n, precision="int8", int8_data=tmp_path)


def test_a_precision_that_the_cpu_lacks_is_an_error_and_not_fp32_in_disguise():
    backend = OpenVinoBackend()
    backend._abilities = ["FP32", "INT8"]
    with pytest.raises(EngineError, match="this CPU has no BF16"):
        backend.require("bf16")


def test_the_monitor_does_not_overflow_where_everything_runs_in_half(loaded):
    """As TensorRT before 10.12 may choose to, whatever the graph's own types."""
    graph = assemble(find_model_files(loaded.settings))
    stripes = accuracy.known_pictures((256, 160))[0]
    noise = np.random.default_rng(0).integers(0, 2, stripes.shape, np.uint8) * 255
    image = normalise(torch.from_numpy(np.stack([stripes, noise, stripes | 255, stripes & 0])))
    features = run_layers(graph.detector.model[:3], image)
    half, largest = copy.deepcopy(graph.monitor).half(), torch.finfo(torch.float16).max

    cells = list(zip(features, (16, 8, 8), strict=True))
    pool = torch.nn.functional.avg_pool2d
    assert max(pool(f.square(), side, divisor_override=1).max() for f, side in cells) > largest
    assert max(pool(f.abs(), side, divisor_override=1).max() for f, side in cells) < largest

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("degman_core.models.moments.cast", lambda values: values)
        readings = half.read(image.half(), [feature.half() for feature in features])
    descriptor = half.describe([reading.half() for reading in readings])
    assert half.embed(descriptor).float().square().sum(1).max() < largest / 10
    expected = graph.monitor(image, features).embedding
    assert (half.judge(descriptor).embedding - expected).norm(dim=1).max() < 0.05


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (lambda o: {"xyxy": o["xyxy"] + 30}, "lost boxes"),
        (lambda o: {"confidence": o["confidence"] * 0.5}, "confidence"),
        (lambda o: {"class_id": o["class_id"] + 1}, "lost boxes"),
        (lambda o: {k: o[k][:0] for k in ("xyxy", "confidence", "class_id")}, "lost boxes"),
        (lambda o: {k: o[k][:1].repeat(50, 0) for k in ("xyxy", "confidence", "class_id")}, "lost"),
        (lambda o: {"embedding": np.roll(o["embedding"], 1)}, "s deg"),
        (lambda o: {"retention": o["retention"] + 0.1}, "retention"),
    ],
)
def test_each_way_of_being_off_is_named(loaded, harm, named):
    expected = accuracy.recorded(loaded.engine.reference(), False)
    found = [observation | harm(observation) for observation in expected]
    assert accuracy.disagreement(expected, expected, loaded.engine.spec, "fp32") is None
    assert named in accuracy.disagreement(found, expected, loaded.engine.spec, "int8")


@pytest.mark.parametrize(
    ("s_deg", "shift", "accepted"),
    [(0.05, 0.035, False), (0.25, -0.035, False), (0.9, -0.045, True), (0.9, -0.095, False)],
)
def test_s_deg_may_move_further_only_on_a_plainly_degraded_picture(loaded, s_deg, shift, accepted):
    spec = loaded.engine.spec
    prototype = np.array(spec.prototype)
    across = np.roll(prototype, 1) - np.roll(prototype, 1) @ prototype * prototype

    def scoring(score):
        known = accuracy.recorded(loaded.engine.reference(), False)
        sideways = (1 - (1 - score) ** 2) ** 0.5 * across / np.linalg.norm(across)
        known[1]["embedding"] = (1 - score) * prototype + sideways
        return known

    problem = accuracy.disagreement(scoring(s_deg + shift), scoring(s_deg), spec, "bf16")
    assert problem is None if accepted else "worst s deg" in problem


def test_cameras_that_share_a_pass_get_what_they_would_alone(loaded, kitti, bdd):
    settings = loaded.settings.model_copy(update={"backend": "torch", "device": "cpu"})
    shared = Pipeline.from_settings(settings, cameras=2)
    noisy = degrade(kitti[5], "sensor_noise", 4, np.random.default_rng(0))
    frames = [kitti[0], bdd[0], noisy, kitti[11]]
    cameras = [shared.for_camera() for _ in frames]
    for _ in range(2):
        staged = [(camera, camera.prepare(f)) for camera, f in zip(cameras, frames, strict=True)]
        for (camera, prepared), outputs, frame in zip(
            staged, run_together(staged), frames, strict=True
        ):
            together, alone = camera.judge(prepared, outputs), loaded(frame)
            assert together.enhanced == alone.enhanced == (frame is noisy)
            assert together.s_deg == pytest.approx(alone.s_deg, abs=1e-4)
            np.testing.assert_allclose(together.detections.xyxy, alone.detections.xyxy, atol=0.05)
