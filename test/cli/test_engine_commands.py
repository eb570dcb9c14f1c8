import json

import numpy as np
import onnxruntime
import pytest

from degman_core.benchmark.contender import Entry
from degman_core.benchmark.turns import benchmark, entries
from degman_core.cli import main
from degman_core.runtime.boxes import decode_boxes
from degman_core.runtime.spec import GraphSpec, unbatched


def test_build_checks_its_engines_and_writes_onnx_that_runs_anywhere(
    yolo11n, loaded, kitti, tmp_path, capsys
):
    options = ["--detector", str(yolo11n), "--size", "1242x375", "--out", str(tmp_path)]
    assert main(["build", "--device", "cpu", *options]) == 0
    assert "for 1242x375: S_deg near the threshold is within 0.0" in capsys.readouterr().out
    spec = GraphSpec.model_validate_json((tmp_path / "degman.json").read_text())
    prepared = spec.prepare(kitti[0])
    session = onnxruntime.InferenceSession(tmp_path / "degman.onnx")
    values = session.run(spec.outputs, {"letterboxed": prepared.inputs[0][None]})
    (outputs,) = unbatched(dict(zip(spec.outputs, values, strict=True)))
    expected = loaded(kitti[0])
    assert 1 - outputs["embedding"] @ spec.prototype == pytest.approx(expected.s_deg, abs=1e-4)
    boxes = decode_boxes(outputs, spec, prepared.letterbox, 0.25, 0.7)
    np.testing.assert_allclose(boxes.xyxy, expected.detections.xyxy, atol=0.05)
    assert (tmp_path / "degman-enhanced.onnx").exists()


@pytest.mark.parametrize("size", ["720p", "0x720", "99999x99999"])
def test_a_wrong_size_is_refused(size, capsys):
    assert main(["build", "--size", size]) == 1
    assert size in capsys.readouterr().err


@pytest.mark.parametrize("sent_as", ["bayer", "jpeg"])
def test_bench_writes_its_figures(yolo11n, sent_as, tmp_path):
    options = ["--detector", str(yolo11n), "--frames", "3", "--out", str(tmp_path), "--no-rivals"]
    assert main(["bench", "--sent-as", sent_as, "--device", "cpu", *options]) == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())["1280x720"]
    assert row["boxes"] >= 3
    assert not row["imports_torch"]
    assert 0 < row["stages_ms"]["decode"] < row["median_ms"] <= row["p99_ms"]


def test_a_rival_sees_the_same_boxes_and_one_that_fails_is_reported(loaded, kitti):
    ours, *_, exported = entries(loaded, (1242, 375))
    broken = Entry(name="broken", settings=ours.settings, predict={"no_such_option": 1})
    rows = benchmark([ours, exported, broken], kitti[:2], "bgr", 4)
    assert rows[1]["boxes"] == pytest.approx(rows[0]["boxes"], abs=2)
    assert rows[1]["ratio"] == rows[1]["median_ms"] / rows[0]["median_ms"]
    assert "no_such_option" in rows[2]["error"]
