"""The GPU backends on real hardware. `pytest test/gpu -s` builds, verifies and benchmarks.

It needs no test data: without any, it downloads the detector and makes its own footage.
"""

import importlib.util
import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from degman_core import Pipeline
from degman_core.assets import stadium_picture, street_clip, street_picture
from degman_core.camera.scoring import score_together, stage
from degman_core.cli import main
from degman_core.config import PipelineSettings
from degman_core.degradations import degrade
from degman_core.export.graph import Graph
from degman_core.frames import Frame
from degman_core.frames.letterbox import cover
from degman_core.models.locate import locate_detector
from degman_core.runtime.choice import Load
from degman_core.runtime.spec import Variant, named

TENSORRT = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("tensorrt", "pycuda"))),
    reason="needs a CUDA GPU with tensorrt and pycuda",
)
TORCH = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def _pictures():
    return [street_picture(), stadium_picture()]


@pytest.fixture(scope="module")
def detector():
    assets = os.environ.get("DEGMAN_TEST_ASSETS")
    return str(locate_detector(Path(assets, "models/yolo11n.pt") if assets else "yolo11n.pt"))


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    for index, image in enumerate([stadium_picture(), *islice(street_clip().images(), 0, 57, 3)]):
        cv2.imwrite(str(folder / f"{index}.png"), image)
    return str(folder)


@pytest.mark.parametrize(
    ("backend", "precision"),
    [
        pytest.param("tensorrt", "fp16", marks=TENSORRT),
        pytest.param("tensorrt", "int8", marks=TENSORRT),
        pytest.param("torch", "fp16", marks=TORCH),
        pytest.param("torch", "fp32", marks=TORCH),
    ],
)
def test_two_cameras_get_the_results_of_the_cpu(backend, precision, detector, footage):
    settings = PipelineSettings(
        detector=detector, backend=backend, device="cuda", precision=precision, int8_data=footage
    )
    gpu = Pipeline.from_settings(settings, Load(cameras=2))
    gpu.self_test()
    if backend == "tensorrt":
        gpu.engine.build((640, 384))
    cpu = Pipeline.load(detector, backend="torch", device="cpu", precision="fp32")
    wide = [cover(picture, (1280, 720)) for picture in _pictures()]
    noisy = degrade(wide[1], "sensor_noise", 4, np.random.default_rng(0))
    foggy = degrade(wide[0], "fog", 4, np.random.default_rng(0))
    cameras = [Pipeline(gpu.model, settings) for _ in range(2)]
    # The frames, the variant and the size change.
    rounds = [wide, wide[::-1], [wide[0], noisy], [noisy, foggy], wide, [street_picture(), noisy]]
    with ThreadPoolExecutor(1) as other_thread:
        for frames in rounds:
            staged = [stage(camera, Frame(0, f)) for camera, f in zip(cameras, frames, strict=True)]
            scores = other_thread.submit(score_together, staged).result()
            for scored, frame in zip(scores, frames, strict=True):
                assert scored.error is None
                ours, theirs = scored.result, cpu(frame)
                assert ours.s_deg == pytest.approx(theirs.s_deg, abs=0.03)
                assert ours.enhanced == theirs.enhanced
                confident = theirs.detections.select(theirs.detections.confidence > 0.5)
                assert confident.found_in(ours.detections, 0.85).all()


@TORCH
@pytest.mark.parametrize("variant", [Variant.MONITOR, Variant.PLAIN, Variant.ENHANCED])
def test_a_replay_gives_what_a_plain_pass_does(variant, detector, caplog):
    engine = Pipeline.load(detector, backend="torch", device="cuda", precision="fp16").engine
    frames = [engine.spec.prepare(cover(image, (640, 480))).inputs for image in _pictures()]

    def outputs():
        found = (named(*engine.run([inputs], variant, 0.0)) for inputs in frames)
        return [{name: np.array(value) for name, value in each.items()} for each in found]

    plain = outputs()
    engine.tune((640, 480), wait=True)
    expected = outputs()
    for ours, theirs in zip(expected, plain, strict=True):
        for name in ours.keys() - {"class_id"}:
            np.testing.assert_allclose(ours[name], theirs[name], atol=0.05, err_msg=name)
    # A race between the streams would show only now and then.
    for _ in range(30):
        np.testing.assert_equal(outputs(), expected)
    assert "without CUDA graphs" not in caplog.text


@pytest.mark.parametrize(
    "backend", [pytest.param("tensorrt", marks=TENSORRT), pytest.param("torch", marks=TORCH)]
)
def test_build_and_bench(backend, detector, tmp_path):
    options = ["--detector", detector, "--backend", backend, "--out", str(tmp_path)]
    assert main(["build", "--size", "1280x720", *options]) == 0
    assert main(["bench", "--frames", "50", "--no-compiled", *options]) == 0
    ours, theirs, *_ = json.loads((tmp_path / "bench.json").read_text())["1280x720"]
    assert "FP16" in ours["engine"]
    assert ours["boxes"] == pytest.approx(theirs["boxes"], abs=0.5)


@TORCH
def test_a_capture_that_fails_is_tried_once_and_frames_go_on(detector, monkeypatch, caplog):
    plain = Graph.compute

    def waits_for_the_gpu(*arguments):
        values = plain(*arguments)
        values[0].cpu()
        return values

    monkeypatch.setattr(Graph, "compute", waits_for_the_gpu)
    pipeline = Pipeline.load(detector, backend="torch", device="cuda", precision="fp16")
    assert all(len(pipeline(image).detections) >= 2 for image in _pictures())
    assert caplog.text.count("without CUDA graphs") == 1
