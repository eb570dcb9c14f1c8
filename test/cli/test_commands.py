import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

import generated
from degman_core import Calibration
from degman_core.cli import main
from degman_core.frames import open_source
from degman_core.messages.bags import BagWriter
from recordings import IMAGE, START, counting, cut_inside, raw_image, write_mcap

ALONE = ("--detector", "none", "--precision", "fp32")


def degman(*arguments):
    return main([str(argument) for argument in arguments])


def records(folder):
    return [json.loads(line) for line in (folder / "frames.jsonl").read_text().splitlines()]


@pytest.fixture
def run(detector, tmp_path):
    def run(source, *options):
        shared = ("--detector", detector, "--precision", "fp32", "--out", tmp_path)
        assert degman("run", source, *shared, *options) == 0
        return records(tmp_path)

    return run


def started(*arguments):
    command = [sys.executable, "-m", "degman_core", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


@pytest.fixture(scope="module")
def long_drive(kitti_tracks_folder, tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("long"), sorted(kitti_tracks_folder.iterdir())
    for index in range(3000):
        (folder / f"{index}{images[0].suffix}").symlink_to(images[index % len(images)])
    return folder


def test_run_on_kitti_writes_records_a_video_and_a_bag(kitti_folder, run, capsys, tmp_path):
    frames = run(kitti_folder, "--video", "--bag")
    assert [frame["state"] for frame in frames] == ["stale"] * 10 + ["nominal"] * 2
    assert {(frame["level"], frame["regime"], frame["enhanced"]) for frame in frames} == {
        ("nominal", "nominal", False)
    }
    boxes = [box for frame in frames for box in frame["detections"]]
    assert 0 < len({box["track_id"] for box in boxes} - {None}) < len(boxes)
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
            header = bag.messages.header(7000 + tenths * 10**8, "lens")
            bag.add("/cam", 10**9 + tenths * 10**8, bag.messages.image(header, kitti[index]))
    assert degman("run", tmp_path / "drive", *ALONE, "--out", tmp_path, "--bag") == 0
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
    assert (status[3][1].header.stamp.nanosec, status[3][1].header.frame_id) == (
        300_007_000,
        "lens",
    )


def test_a_corrupt_frame_is_recorded_and_earlier_results_are_kept(kitti, tmp_path):
    for index, frame in enumerate((kitti[0], kitti[1][:, :400])):
        cv2.imwrite(str(tmp_path / f"{2 * index}.jpg"), frame)
    (tmp_path / "1.jpg").write_bytes((tmp_path / "0.jpg").read_bytes()[:9000])
    out = tmp_path / "out"
    for _ in range(2):
        assert degman("run", tmp_path, *ALONE, "--out", out, "--video") == 0
    first, broken, last = records(out)
    assert (broken["level"], broken["s_deg"], broken["error"]) == (
        "unsafe",
        None,
        "1.jpg: the JPEG is truncated",
    )
    assert (first["level"], first["detections"], last["error"]) == ("nominal", None, None)
    assert len(records(out / "earlier-1")) == 3


def test_each_cameras_settings_work_as_options(kitti, run, tmp_path):
    sideways = generated.write_images(tmp_path / "side", [np.rot90(kitti[0])] * 4)
    upright = generated.write_images(tmp_path / "up", kitti[:1])
    (plain,) = run(upright)
    name = plain["detections"][0]["name"]
    turned = run(
        sideways, "--rotate", 90, "--classes", name.upper(), "--no-track", "--detect-rate", 5
    )
    assert [frame["detections"] is None for frame in turned] == [False, True, False, True]
    expected = [box["xyxy"] for box in plain["detections"] if box["name"] == name]
    found = [box["xyxy"] for box in turned[0]["detections"] if box["track_id"] is None]
    np.testing.assert_allclose(
        [[1242 - d, a, 1242 - b, c] for a, b, c, d in found], expected, atol=1
    )
    cv2.imwrite(str(tmp_path / "mask.png"), np.indices((375, 1242))[1].__gt__(620) * np.uint8(255))
    (masked,) = run(upright, "--mask", tmp_path / "mask.png")
    middles = [
        [box["xyxy"][0] + box["xyxy"][2] for box in f["detections"]] for f in (plain, masked)
    ]
    assert min(middles[0]) < 1240 < min(middles[1], default=2000)


def test_released_records_keep_their_keys_and_are_not_overwritten(kitti_folder, run, tmp_path):
    released = Path(__file__).parents[1] / "released/scan"
    shutil.copy(released / "frames.jsonl", tmp_path)
    ours, theirs = run(kitti_folder)[0], records(released)[0]
    assert records(tmp_path / "earlier-1") == records(released)
    assert {key: type(ours[key]) for key in theirs} == {
        **{key: type(value) for key, value in theirs.items()},
        "detections": list,
    }


def test_a_damaged_source_is_in_the_summary_and_the_report(tmp_path, capsys):
    cut_inside(write_mcap(tmp_path / "a.mcap", counting(0, 6)), 4)
    assert degman("run", tmp_path / "a.mcap", *ALONE, "--out", tmp_path) == 0
    assert len(records(tmp_path)) == 4
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "a.mcap is cut short" in text


def test_latin1_names_are_text_everywhere(kitti, tmp_path, capsys):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    jpeg = cv2.imencode(".jpg", kitti[0])[1].tobytes()
    for name, data in ((b"0\xe9.jpg", jpeg[:9000]), (b"1\xe9.jpg", jpeg)):
        (folder / os.fsdecode(name)).write_bytes(data)
    assert degman("run", folder, *ALONE, "--out", folder / "out", "--video", "--bag") == 0
    assert [(f["file"], f["error"]) for f in records(folder / "out")] == [
        ("0\\xe9.jpg", "0\\xe9.jpg: the JPEG is truncated"),
        ("1\\xe9.jpg", None),
    ]
    assert degman("convert", folder / "out/annotated.mp4", "--out", folder / folder.name) == 0
    assert (source := open_source(folder / folder.name)).count == 2
    assert source.damage() == ""


def test_a_tilde_is_the_home_folder(kitti_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert degman("convert", kitti_folder, "--out=~/bag") == 0
    assert degman("run", "~/bag", *ALONE, "--out", "~/x") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert len(records(tmp_path / "home/x")) == 12


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_run_owns_its_folder_and_a_signal_leaves_it_readable(
    number, long_drive, tmp_path, capsys
):
    arguments, lines = ("run", long_drive, *ALONE, "--out", tmp_path), tmp_path / "frames.jsonl"
    with started(*arguments, "--video", "--bag") as process:
        wait_for(lambda: lines.exists() and lines.read_text().count("\n") > 3, process)
        process.send_signal(signal.SIGSTOP)
        refused = degman(*arguments)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert "before the end" in process.communicate()[0]
    assert (refused, process.returncode) == (1, 128 + number)
    assert "another degman is writing" in capsys.readouterr().err
    count = len(records(tmp_path))
    for name in ("annotated.mp4", "results_bag"):
        source = open_source(tmp_path / name)
        assert ([frame.error for frame in source], source.damage()) == ([None] * count, "")
    assert f"{count} frames in" in (tmp_path / "report.html").read_text()


def test_an_interrupted_convert_leaves_nothing(long_drive, tmp_path):
    with started("convert", long_drive, "--jpeg", "--out", tmp_path / "bag") as process:
        wait_for(lambda: [*tmp_path.rglob("*.mcap")], process)
        process.terminate()
    assert (process.returncode, [*tmp_path.iterdir()]) == (143, [])


def test_convert_keeps_the_sensors_stamps(tmp_path):
    source = write_mcap(tmp_path / "a.mcap", counting(0, 3, lag=80_000_001))
    assert degman("convert", source, "--out", tmp_path / "bag") == 0
    ours, theirs = (
        [(f.stamp, f.header[0]) for f in open_source(p)] for p in (tmp_path / "bag", source)
    )
    assert ours == theirs


def test_run_imports_only_what_it_needs(kitti_folder, run, detector, tmp_path):
    run(kitti_folder)
    words = ["run", kitti_folder, "--detector", detector, "--precision", "fp32", "--out", tmp_path]
    heavy = [
        "torch",
        "ultralytics",
        "polars",
        "onnx",
        "av",
        "rosbags",
        "mcap",
        "scipy",
        "matplotlib",
    ]
    program = f"""
import sys
from degman_core.cli import main
print(main({[*map(str, words)]}), [name for name in {heavy} if name in sys.modules])
sys.modules["polars"] = None
print(main(["scan", "."]))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout.endswith("0 []\n1\n"), ended.stdout
    assert "degman: this needs polars" in ended.stderr


def test_errors_are_one_line_and_a_failing_status(tmp_path, capsys):
    depth = ("/depth", IMAGE, START, raw_image(START, np.zeros((8, 8), np.uint16), "16UC1"))
    messages = [*counting(0, 1, topic="/a"), *counting(0, 1, topic="/b"), depth]
    bag = ("run", write_mcap(tmp_path / "a.mcap", messages), *ALONE, "--out", tmp_path)
    assert degman(*bag) == 1
    assert "--topic: /a, /b\n" in capsys.readouterr().err
    assert degman(*bag, "--topic", "/depth") == 1
    assert "depth image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "said"), [("--rotate=45", "0, 90, 180 or 270"), ("--window=2", "larger than window")]
)
def test_a_wrong_setting_is_named_plainly(option, said, capsys):
    with pytest.raises(SystemExit):
        degman("run", "a.mp4", option)
    error = capsys.readouterr().err
    assert said in error
    assert "pydantic" not in error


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
    frames = records(tmp_path / "degman-demo")
    assert Counter(frame["state"] for frame in frames)["nominal"] > 40
    assert (frames[148]["fault"], frames[148]["needs_cleaning"]) == ("soiled", True)


@pytest.mark.parametrize("options", [[], ["--jpeg"]])
def test_convert_keeps_pixels_times_and_camera_info(kitti_folder, tmp_path, options, kitti):
    out = tmp_path / "bag"
    assert degman("convert", kitti_folder, "--out", out, "--degrade", "drop@0.95-2", *options) == 0
    frames = list(open_source(out))
    assert [frame.stamp for frame in frames] == pytest.approx(
        [frame.stamp for frame in open_source(kitti_folder)][:10], abs=1e-5
    )
    assert cv2.absdiff(frames[3].image, kitti[3]).mean() <= 5 * len(options)
    with AnyReader([out]) as bag:
        link, _, raw = next(bag.messages(bag.topics["/camera/camera_info"].connections))
        info = bag.deserialize(raw, link.msgtype)
    assert (info.width, info.height, info.p[3]) == (1242, 375, pytest.approx(44.9, abs=0.1))
    assert degman("convert", kitti_folder, "--out", out) == 1


@pytest.mark.parametrize(
    "command", [["calibrate"], ["train", "monitor"], ["train", "enhancer", "--clear"]]
)
def test_a_folder_is_never_replaced_by_an_output_file(command, tmp_path, capsys):
    with pytest.raises(SystemExit):
        degman(*command, tmp_path, "--out", tmp_path)
    assert "folder" in capsys.readouterr().err
    assert tmp_path.is_dir()


def test_calibrate_then_run_with_it(bdd_folder, kitti_folder, tmp_path):
    file = tmp_path / "front.yaml"
    # INT8 is for the detector, so it needs no data here.
    options = ("--detector", "none", "--precision", "int8", "--false-alarm-rate", 0.05)
    assert degman("calibrate", bdd_folder, *options, "--out", file) == 0
    assert degman("run", kitti_folder, *ALONE, "--calibration", file, "--out", tmp_path) == 0
    assert records(tmp_path)[0]["threshold"] == pytest.approx(
        Calibration.load(file).conditions[0].threshold, abs=1e-4
    )
