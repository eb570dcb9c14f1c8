import json
import re
import shutil
from itertools import islice

import numpy as np
import onnxruntime
import pytest

from degman_core import DegmanError, Pipeline
from degman_core.benchmark import turns
from degman_core.benchmark.contender import Entry
from degman_core.cli import main
from degman_core.frames import open_source
from degman_core.runtime.boxes import decode_boxes
from degman_core.runtime.spec import GraphSpec, unbatched


@pytest.fixture(scope="module")
def built(detector, tmp_path_factory):
    out = tmp_path_factory.mktemp("built")
    assert main(["build", "--no-engine", "--detector", str(detector), "--out", str(out)]) == 0
    return out


def test_build_writes_onnx_that_runs_anywhere(built, loaded, kitti):
    spec = GraphSpec.model_validate_json((built / "degman.json").read_text())
    prepared = spec.prepare(kitti[0])
    session = onnxruntime.InferenceSession(built / "degman.onnx")
    values = session.run(spec.outputs, {"letterboxed": prepared.inputs[0][None]})
    (outputs,) = unbatched(dict(zip(spec.outputs, values, strict=True)))
    expected = loaded(kitti[0])
    assert 1 - outputs["embedding"] @ spec.prototype == pytest.approx(expected.s_deg, abs=1e-4)
    boxes = decode_boxes(outputs, spec, prepared.letterbox, 0.25, 0.7)
    np.testing.assert_allclose(boxes.xyxy, expected.detections.xyxy, atol=0.05)
    assert len(boxes)
    assert (built / "degman-enhanced.onnx").exists() == spec.enhancer


def test_a_bundle_gives_what_its_detector_does(built, loaded, configured, kitti):
    bundled = Pipeline.load(built, precision="fp32", device="cpu")
    for mode in ("off", "on"):
        ours, theirs = (configured(each, enhance=mode)(kitti[0]) for each in (bundled, loaded))
        assert (ours.s_deg, [*ours.detections]) == (theirs.s_deg, [*theirs.detections])


def test_build_checks_the_engines_of_a_bundle_and_writes_nothing(built, tmp_path, capsys):
    options = ["--detector", str(built / "bundle"), "--out", str(tmp_path), "--precision", "fp32"]
    assert main(["build", "--device", "cpu", "--size", "375x1242", "--rotate", "90", *options]) == 0
    assert "for 375x1242: S_deg near the threshold is within 0.000" in capsys.readouterr().out
    assert not [*tmp_path.iterdir()]


def edit(old, new):
    return lambda path: path.write_bytes(re.sub(old, new, path.read_bytes(), count=1))


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("cpu-fp32/plain.onnx", edit(b"Conv", b"Cony"), "damaged: cpu-fp32/plain.onnx has changed"),
        ("gpu-fp16/reference.safetensors", edit(b"(?s).{99}$", b""), "damaged: gpu-fp16/reference"),
        ("monitor-0.safetensors", lambda path: path.unlink(), "damaged: .*monitor-0.* is missing"),
        ("bundle.json", edit(b"(?s).{99}$", b""), "damaged: bundle.json does not parse"),
        ("bundle.json", edit(b"640", b"648"), "damaged: bundle.json has changed"),
        ("bundle.json", edit(b' *"monitor-0.*\n', b""), "damaged: bundle.json has changed"),
        ("bundle.json", lambda path: path.write_text('{"format_version": 7}'), "format version 7"),
        ("bundle.json", lambda path: path.unlink(), "holds no bundle"),
    ],
)
def test_a_damaged_bundle_is_refused(built, name, harm, message, tmp_path):
    copy = shutil.copytree(built / "bundle", tmp_path / "copy")
    harm(copy / name)
    with pytest.raises(DegmanError, match=message):
        Pipeline.load(copy)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"imgsz": 320}, "a bundle fixes imgsz"),
        ({"backend": "torch"}, r"needs the detector's \.pt"),
        ({"precision": "int8", "device": "cpu"}, "has no int8 graph"),
    ],
)
def test_what_a_bundle_cannot_do_is_named(built, settings, message):
    with pytest.raises(DegmanError, match=message):
        Pipeline.load(built, **settings)


@pytest.mark.parametrize("size", ["720p", "0x720", "99999x99999"])
def test_a_wrong_size_is_refused(size, capsys):
    assert main(["build", "--size", size]) == 1
    assert size in capsys.readouterr().err


@pytest.mark.parametrize("sent_as", ["bayer", "jpeg"])
def test_bench_writes_its_figures(detector, sent_as, tmp_path):
    options = ["--detector", str(detector), "--frames", "3", "--out", str(tmp_path), "--no-rivals"]
    assert main(["bench", "--sent-as", sent_as, "--device", "cpu", *options]) == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())["1280x720"]
    assert row["boxes"] >= 3
    assert (row["imports_torch"], [*row["stages_ms"]]) == (False, [*turns.STAGES])


def test_a_rival_sees_the_same_boxes_and_one_that_fails_is_reported(loaded, kitti_folder, assets):
    ours, *_, exported = turns.entries(loaded, (1242, 375))
    broken = Entry(name="broken", settings=ours.settings, predict={"no_such_option": 1})
    frames = turns.endless(open_source(kitti_folder), (1242, 375))
    rows = turns.benchmark([ours, exported, broken], frames, "bgr", 4)
    assert rows[1]["boxes"] == pytest.approx(rows[0]["boxes"], abs=1)
    assert ["ratio" in row for row in rows] == [False, True, False]
    assert "no_such_option" in rows[2]["error"]


def test_ratios_are_frame_by_frame_so_a_machine_that_slows_down_moves_none():
    def timed(*seconds):
        contender = object.__new__(turns._Contender)
        rest = dict.fromkeys(("engine", "boxes", "repaired", "memory", "torch"), 0)
        contender.entry, contender.error = Entry(name="any", settings={}), ""
        contender._answers = [rest | {"seconds": [value] * 6} for value in seconds]
        contender._start_up = 0
        return contender

    assert timed(2, 2, 2, 6, 6).figures(timed(1, 1, 3, 3, 3))["ratio"] == 2


def test_a_short_source_is_not_timed_as_a_frozen_camera(kitti_folder):
    frames = islice(turns.endless(open_source(kitti_folder), (640, 360)), 36)
    assert len({frame.tobytes() for frame in frames}) == 36
