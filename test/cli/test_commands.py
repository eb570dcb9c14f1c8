import json
import socket
import subprocess
import sys
from collections import Counter
from contextlib import closing

import cv2
import pytest
from rosbags.highlevel import AnyReader

from degman_core import Calibration
from degman_core.cli import main
from degman_core.frames import open_source
from degman_core.messages.bags import BagWriter


def degman(*arguments):
    return main([str(argument) for argument in arguments])


def records(folder):
    return [json.loads(line) for line in (folder / "frames.jsonl").read_text().splitlines()]


def test_run_on_kitti_writes_records_a_video_and_a_bag(data, yolo11n, tmp_path, capsys):
    assert (
        degman("run", data / "kitti", "--detector", yolo11n, "--out", tmp_path, "--video", "--bag")
        == 0
    )
    frames = records(tmp_path)
    assert [frame["state"] for frame in frames] == ["stale"] * 10 + ["nominal"] * 2
    assert {(frame["level"], frame["regime"], frame["enhanced"]) for frame in frames} == {
        ("nominal", "nominal", False)
    }
    assert {"person", "bicycle"} <= {box["name"] for frame in frames for box in frame["detections"]}
    assert "12 nominal" in capsys.readouterr().out
    assert [frame.shape for frame in open_source(tmp_path / "annotated.mp4").images()] == [
        (376, 1242, 3)
    ] * 12

    with AnyReader([tmp_path / "results_bag"]) as bag:
        topics = {
            name: [
                bag.deserialize(raw, link.msgtype)
                for link, _, raw in bag.messages(topic.connections)
            ]
            for name, topic in bag.topics.items()
        }
    assert [message.data for message in topics["/degman/safe"]] == [
        frame["safe"] for frame in frames
    ]
    assert [len(m.detections) for m in topics["/degman/camera/detections"]] == [
        len(f["detections"]) for f in frames
    ]
    assert topics["/degman/camera/status"][-1].status[0].level == 0


def test_a_result_bag_keeps_image_headers_and_reports_a_gap_when_it_happens(kitti, tmp_path):
    with closing(BagWriter(tmp_path / "drive")) as bag:
        for index, tenths in enumerate([*range(11), 50]):
            header = bag.messages.header(7000 + index, "lens")
            bag.add("/cam", 10**9 + tenths * 10**8, bag.messages.image(header, kitti[index]))
    assert degman("run", tmp_path / "drive", "--detector", "none", "--out", tmp_path, "--bag") == 0
    with AnyReader([tmp_path / "results_bag"]) as bag:
        safe, status = (
            [
                (when / 1e9, bag.deserialize(raw, link.msgtype))
                for link, when, raw in bag.messages(bag.topics[topic].connections)
            ]
            for topic in ("/degman/safe", "/degman/camera/status")
        )
    assert [(when, message.data) for when, message in safe[-3:]] == [
        (2, True),
        (2.5, False),
        (6, False),
    ]
    assert (status[3][1].header.stamp.nanosec, status[3][1].header.frame_id) == (7003, "lens")


def test_a_corrupt_frame_is_recorded_and_earlier_results_are_kept(kitti, tmp_path):
    for index, frame in enumerate((kitti[0], kitti[1][:, :400])):
        cv2.imwrite(str(tmp_path / f"{2 * index}.jpg"), frame)
    (tmp_path / "1.jpg").write_bytes((tmp_path / "0.jpg").read_bytes()[:9000])
    out = tmp_path / "out"
    for _ in range(2):
        assert degman("run", tmp_path, "--detector", "none", "--out", out, "--video") == 0
    first, broken, last = records(out)
    assert (broken["level"], broken["s_deg"], broken["error"]) == (
        "unsafe",
        None,
        "1.jpg: the JPEG is truncated",
    )
    assert (first["level"], first["detections"], last["error"]) == ("nominal", None, None)
    assert len(records(out / "earlier-1")) == 3


def test_errors_are_one_line_and_a_failing_status(data, tmp_path, capsys):
    bag = ("run", data / "bags/ctu_raw.bag", "--detector", "none", "--out", tmp_path)
    assert degman(*bag) == 1
    assert "--topic: /spot/camera/frontleft/image, " in capsys.readouterr().err
    assert degman(*bag, "--topic", "/spot/depth/frontleft/image") == 1
    assert "depth image" in capsys.readouterr().err


def test_without_a_download_only_the_demo_goes_on(tmp_path, monkeypatch):
    with socket.socket() as closed:
        # A proxy on loopback that refuses every connection stands for having no network.
        closed.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        demo, run = (
            subprocess.run(
                [sys.executable, "-m", "degman_core", *words],
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )
            for words in (["demo"], ["run", "degman-demo/annotated.mp4"])
        )
    assert (demo.returncode, run.returncode) == (0, 1)
    assert "could not be downloaded" in demo.stderr
    assert "could not be downloaded" in run.stderr
    assert Counter(frame["state"] for frame in records(tmp_path / "degman-demo"))["nominal"] > 40


@pytest.mark.parametrize("options", [[], ["--jpeg"]])
def test_convert_keeps_pixels_times_and_camera_info(data, tmp_path, options, kitti):
    out = tmp_path / "bag"
    assert (
        degman("convert", data / "kitti", "--out", out, "--degrade", "drop@0.95-2", *options) == 0
    )
    frames = list(open_source(out))
    assert [frame.stamp for frame in frames] == pytest.approx(
        [frame.stamp for frame in open_source(data / "kitti")][:10], abs=1e-5
    )
    assert cv2.absdiff(frames[3].image, kitti[3]).mean() <= 5 * len(options)
    with AnyReader([out]) as bag:
        link, _, raw = next(bag.messages(bag.topics["/camera/camera_info"].connections))
        info = bag.deserialize(raw, link.msgtype)
    assert (info.width, info.height, info.p[3]) == (1242, 375, pytest.approx(44.85728))
    assert degman("convert", data / "kitti", "--out", out) == 1


@pytest.mark.parametrize(
    "command", [["calibrate"], ["train", "monitor"], ["train", "enhancer", "--clear"]]
)
def test_a_folder_is_never_replaced_by_an_output_file(command, tmp_path, capsys):
    with pytest.raises(SystemExit):
        degman(*command, tmp_path, "--out", tmp_path)
    assert "folder" in capsys.readouterr().err
    assert tmp_path.is_dir()


def test_calibrate_then_run_with_it(data, tmp_path):
    file = tmp_path / "front.yaml"
    assert degman("calibrate", data / "bdd/images/train", "--detector", "none", "--out", file) == 0
    assert (
        degman(
            "run", data / "kitti", "--detector", "none", "--calibration", file, "--out", tmp_path
        )
        == 0
    )
    assert records(tmp_path)[0]["threshold"] == pytest.approx(
        Calibration.load(file).conditions[0].threshold, abs=1e-4
    )
