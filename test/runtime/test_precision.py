import copy
from dataclasses import astuple

import cv2
import numpy as np
import pytest
import torch

from degman_core import DegmanError, Pipeline
from degman_core.degradations import degrade
from degman_core.errors import EngineError
from degman_core.export.graph import assemble
from degman_core.models import moments
from degman_core.models.detector import normalise, run_layers
from degman_core.perception.loading import find_model_files
from degman_core.perception.scheduling import run_together
from degman_core.runtime import accuracy, openvino_backend
from degman_core.runtime.choice import Load
from degman_core.runtime.openvino_backend import OpenVinoBackend
from degman_core.runtime.spec import Variant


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

    for variant in (Variant.PLAIN, Variant.ENHANCED):
        nodes = onnx.load(int8.engine.graph.onnx(variant)).graph.node
        weights = [node.input[1] for node in nodes if node.op_type == "Conv"]
        quantised = [name for name in weights if name.endswith("/dequantised")]
        assert len(quantised) > 65
        parts = {name.split("/")[1] for name in quantised}
        assert "model.3" in parts
        assert not parts & {"model.0", "model.1", "model.2", "monitor", "enhancer"}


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


def test_the_monitor_does_not_overflow_where_everything_runs_in_half(loaded, assets):
    """As TensorRT before 10.12 may choose to, whatever the graph's own types."""
    graph = assemble(find_model_files(loaded.settings))
    stripes = accuracy.known_pictures((256, 160), accuracy.photographs())[0]
    noise = np.random.default_rng(0).integers(0, 2, stripes.shape, np.uint8) * 255
    image = normalise(torch.from_numpy(np.stack([stripes, noise, stripes | 255, stripes & 0])))
    features = run_layers(graph.detector.model[:3], image)
    half, largest = copy.deepcopy(graph.monitor).half(), torch.finfo(torch.float16).max

    cells = list(zip(features, (16, 8, 8), strict=True))
    pool = torch.nn.functional.avg_pool2d
    assert max(pool(f.abs(), side, divisor_override=1).max() for f, side in cells) < largest

    places = moments._places
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("degman_core.models.moments.cast", lambda values: values)
        patch.setattr("degman_core.models.moments._places", lambda *given: places(*given).half())
        readings = half.read(image.half(), [feature.half() for feature in features])
    descriptor, *_ = half.describe([reading.half() for reading in readings])
    assert half.embed(descriptor).float().square().sum(1).max() < largest / 10
    expected = graph.monitor(image, features)[0]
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
        (lambda o: {"soiling": o["soiling"] + 0.1}, "soiling"),
        (lambda o: {"finite": np.array([False])}, "NaN"),
    ],
)
def test_each_way_of_being_off_is_named(loaded, assets, harm, named):
    expected = accuracy.recorded(loaded.engine.reference(), Variant.PLAIN)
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
        known = accuracy.recorded(loaded.engine.reference(), Variant.PLAIN)
        sideways = (1 - (1 - score) ** 2) ** 0.5 * across / np.linalg.norm(across)
        known[1]["embedding"] = (1 - score) * prototype + sideways
        return known

    problem = accuracy.disagreement(scoring(s_deg + shift), scoring(s_deg), spec, "bf16")
    assert problem is None if accepted else "worst s deg" in problem


def test_cameras_that_share_a_pass_get_what_they_would_alone(loaded, configured, kitti, bdd):
    settings = loaded.settings.model_copy(update={"backend": "torch", "device": "cpu"})
    shared = Pipeline.from_settings(settings, Load(cameras=2))
    frames, modes = [kitti[0], bdd[0], kitti[5], kitti[11]], ["off", "off", "on", "off"]
    cameras = [configured(shared, enhance=mode) for mode in modes]
    for _ in range(2):
        jobs = [camera.prepare(frame) for camera, frame in zip(cameras, frames, strict=True)]
        for index, first in enumerate(run_together(jobs)):
            together = cameras[index].judge(jobs[index], first)
            alone = configured(loaded, enhance=modes[index])(frames[index])
            assert together.enhanced == alone.enhanced == (modes[index] == "on")
            assert together.s_deg == pytest.approx(alone.s_deg, abs=1e-4)
            np.testing.assert_allclose(together.detections.xyxy, alone.detections.xyxy, atol=0.05)


def test_no_result_depends_on_the_frames_before_it_in_the_default_precision(detector, kitti, bdd):
    rng = np.random.default_rng(0)
    degraded = [degrade(bdd[1], name, 4, rng) for name in ("sensor_noise", "fog", "low_light")]
    frames = [bdd[0], *degraded, np.zeros_like(bdd[0]), kitti[0]]

    def results(order):
        pipeline = Pipeline.load(detector)
        found = {index: pipeline(frames[index]) for index in order}
        return [found[index] for index in sorted(found)]

    expected = results([0, 1, 2, 3, 4, 5])
    np.testing.assert_equal(
        *([*map(astuple, each)] for each in (results([3, 5, 0, 2, 4, 1]), expected))
    )
    # The first frame's size gets an engine of its own, which rounds in other places.
    for ours, theirs in zip(results([5, 3, 0, 2, 4, 1]), expected, strict=True):
        assert ours.s_deg == pytest.approx(theirs.s_deg, abs=0.002)
        assert (ours.level, ours.enhanced) == (theirs.level, theirs.enhanced)
        sure = theirs.detections.select(theirs.detections.confidence > 0.3)
        assert sure.found_in(ours.detections, 0.9).all()


def test_a_repaired_frame_runs_the_layers_after_the_stem_once(
    loaded, configured, kitti, monkeypatch
):
    pipeline, call, ran = configured(loaded, enhance="on"), openvino_backend._Stage.__call__, []
    monkeypatch.setattr(
        openvino_backend._Stage,
        "__call__",
        lambda *given: ran.append(found := call(*given)) or found,
    )
    assert pipeline(kitti[0]).enhanced
    assert [sum(name in found for found in ran) for name in ("embedding", "logits8")] == [1, 1]
