import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing

import cv2
import numpy as np
import polars as pl
import psutil
import pytest

from degman_core import State
from degman_core.camera.gate import Verdict
from degman_core.cli import main
from degman_core.degradations import degrade
from degman_core.frames import Frame, open_source
from degman_core.messages.bags import BagWriter
from degman_core.report.video import VideoWriter
from degman_core.scan.recordings import find_recordings
from degman_core.training.images import ImagePool
from degman_core.watch import Scored

FORMULA = "=1+1 [雪]"


@pytest.fixture(scope="module")
def fleet(data, kitti, highway, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("fleet"), np.random.default_rng(0)
    (root / "car 1").mkdir()
    with closing(BagWriter(root / "car 1/monday")) as bag:
        for index, frame in enumerate(highway[:35]):
            rear = degrade(frame, "fog", 4, rng) if 15 <= index < 30 else frame
            for topic, image in (("/front", frame), ("/rear", rear)):
                now = 10**9 + index * 10**8
                bag.add(topic, now, bag.messages.image(bag.messages.header(now), image))
    (root / "car 1/cut off.bag").write_bytes((data / "bags/ctu_raw.bag").read_bytes()[:5000])
    (root / "car 1/notes.txt").write_text("not a recording")
    (root / "kitti").symlink_to(data / "kitti")
    (root / "car 1/loop").symlink_to(root)
    (root / FORMULA).mkdir()
    for index, frame in enumerate(kitti[:6]):
        covered = cv2.imencode(".png", degrade(frame, "blockage", 5, rng))[1].tobytes()
        (root / FORMULA / os.fsdecode(b"%d\xff.PNG" % index)).write_bytes(covered)
    return root


@pytest.fixture(scope="module")
def arguments(fleet, yolo11n):
    return lambda out, *more: [
        *map(
            str, ("scan", fleet, "--detector", yolo11n, "--precision", "fp32", "--out", out, *more)
        )
    ]


@pytest.fixture(scope="module")
def scanned(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("scan [1]")
    assert main(arguments(out, "--export", "--export-frames", 12)) == 0
    return out


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


def frames(out):
    return pl.read_parquet(out / "frames.parquet", glob=False)


def assert_same_frames(ours, theirs):
    assert (
        frames(ours)
        .select("input", "camera", "frame", "state")
        .equals(frames(theirs).select("input", "camera", "frame", "state"))
    )
    np.testing.assert_allclose(frames(ours)["s_deg"], frames(theirs)["s_deg"], atol=1e-4)


def test_it_says_which_camera_was_degraded_when_and_how(scanned):
    episodes = rows(scanned / "episodes.csv")
    assert {(row["input"], row["camera"], row["cause"]) for row in episodes} == {
        (f"'{FORMULA}", "", "blocked"),
        ("car 1/monday", "/rear", "fog"),
    }
    losses = [float(row["lost_seconds"]) for row in episodes]
    assert losses == sorted(losses, reverse=True)
    fog = next(row for row in episodes if row["cause"] == "fog")
    assert [float(fog[key]) for key in ("start", "end", "start_stamp")] == [1.5, 3, 2.5]
    cameras = {(row["input"], row["camera"]): row for row in rows(scanned / "cameras.csv")}
    assert "cannot read the bag" in cameras["car 1/cut off.bag", ""]["error"]
    assert sorted(int(row["frames"]) for row in cameras.values()) == [0, 6, 12, 35, 35]
    assert len(frames(scanned)) == 88


def test_scores_without_detection_are_those_of_the_whole_pipeline(scanned, loaded, kitti):
    table = frames(scanned).filter(pl.col("input").str.starts_with("kitti"))
    assert table["s_deg"].to_list() == pytest.approx([loaded(f).s_deg for f in kitti], abs=1e-4)
    assert table["detections"].null_count() == 12


def test_exported_frames_are_whole_and_ready_for_training(scanned, fleet, tmp_path):
    counts = {path.name: len([*path.iterdir()]) for path in (scanned / "regimes").iterdir()}
    assert counts == {"nominal": 12, "fog": 12, "blocked": 6}
    exported = next(open_source(scanned / "regimes/blocked").images())
    assert (exported == next(open_source(fleet / FORMULA).images())).all()
    assert len(ImagePool.prepare(scanned / "regimes/fog", tmp_path)) == 12


def test_a_killed_scan_takes_its_workers_along_and_resumes(arguments, scanned, tmp_path):
    command = [sys.executable, "-m", "degman_core", *arguments(tmp_path, "--workers", 1)]

    def finished():
        outcomes = tmp_path.glob("parts/*/outcome.json")
        return {
            path: path.stat().st_mtime_ns for path in outcomes if b"cannot" not in path.read_bytes()
        }

    with subprocess.Popen(command) as scan:
        while not finished() and scan.poll() is None:
            time.sleep(0.02)
        workers = psutil.Process(scan.pid).children()
        scan.kill()
    time.sleep(1)
    assert [w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE] == []
    before = finished()
    assert 0 < len(before) < 3
    assert main(arguments(tmp_path)) == 0
    assert before.items() <= finished().items()
    assert_same_frames(tmp_path, scanned)


def test_a_worker_that_crashes_fails_one_recording(arguments, tmp_path):
    command = [sys.executable, "-m", "degman_core", *arguments(tmp_path, "--workers", 1)]
    with subprocess.Popen(command) as scan:
        while not [*tmp_path.glob("parts/*")] and scan.poll() is None:
            time.sleep(0.02)
        children = psutil.Process(scan.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    errors = [row["error"] for row in rows(tmp_path / "cameras.csv")]
    assert (scan.returncode, sum("crashed" in error for error in errors)) == (0, 1)
    assert errors.count("") >= 2


def test_other_settings_and_changed_recordings_never_overwrite(data, yolo11n, tmp_path):
    drive = shutil.copytree(data / "kitti", tmp_path / "drive")
    out = drive / "scan"
    command = ["scan", str(drive), "--detector", str(yolo11n), "--out", str(out)]
    assert main(command) == 0
    assert main([*command, "--detect"]) == 0
    assert not json.loads((out / "earlier-1/degman-scan.json").read_text())["detect"]
    assert frames(out)["detections"].list.len().min() > 0
    next(drive.glob("**/data/*")).write_bytes(b"damaged")
    assert main([*command, "--detect"]) == 0
    assert [frames(f)["error"].count() for f in (out / "earlier-1", out / "earlier-2", out)] == [
        0,
        0,
        1,
    ]


def test_a_ray_cluster_gives_the_same_table(arguments, scanned, tmp_path, monkeypatch):
    # Ray otherwise listens on the machine's own address.
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.setenv(name, "0")
    from ray.cluster_utils import Cluster

    # The head's API server asks cloud metadata services where it is, even with statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    head = {
        "no_monitor": True,
        "num_cpus": 2,
        "node_ip_address": "127.0.0.1",
        "include_dashboard": False,
    }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        assert cluster.address.startswith("127.0.0.1:")
        assert main(arguments(tmp_path, "--ray", cluster.address)) == 0
    finally:
        cluster.shutdown()
    assert_same_frames(tmp_path, scanned)
    assert rows(tmp_path / "episodes.csv")[0]["cause"] == rows(scanned / "episodes.csv")[0]["cause"]


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_a_ray_address_where_nothing_listens_is_refused(arguments, tmp_path, capsys, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{deaf.getsockname()[1]}"
        assert main(arguments(tmp_path, "--ray", address)) == 1
    said = capsys.readouterr().err
    assert f"cannot reach a Ray cluster at {address}: [Errno 111] Connection refused" in said


def test_each_recording_is_found_once(tmp_path):
    expected = {
        "lidar/scan.json": None,
        "lidar/cam.MP4": "lidar/cam.MP4",
        "crash/x.bag.active": "crash/x.bag.active",
        "day/metadata.yaml": None,
        "day/x.bag": "day/x.bag",
        "ros2/metadata.yaml": None,
        "ros2/ros2_0.db3": "ros2",
        "ros2/dash/front.mp4": "ros2/dash/front.mp4",
        "drive/image_02/timestamps.txt": None,
        "drive/image_02/data/0.png": "drive/image_02",
        "drive/oxts/timestamps.txt": None,
        "drive/oxts/data/0.txt": None,
        "out/frames.jsonl": None,
        "out/annotated.mp4": None,
        ".trash/old.mp4": None,
    }
    for name in expected:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "newest.mp4").symlink_to(tmp_path / "lidar/cam.MP4")
    found = [recording.name for recording in find_recordings(tmp_path)]
    assert sorted(found) == sorted(filter(None, expected.values()))


def test_odd_recordings_are_reported_and_the_rest_go_on(data, kitti, tmp_path):
    drive = shutil.copytree(data / "kitti", tmp_path / "in/drive")
    next(drive.rglob("calib_cam_to_cam.txt")).write_bytes(b"caf\xe9: 1")
    with closing(VideoWriter(tmp_path / "in" / os.fsdecode(b"caf\xe9.mp4"), 10)) as video:
        for frame in kitti:
            video.write(Scored(Frame(0, frame), None, None), Verdict(State.NOMINAL, True, ""))
    (tmp_path / "in/junk").mkdir()
    (tmp_path / "in/junk/0.png").write_text("junk")
    options = ["--detector", "none", "--topic", "/front", "--out", str(tmp_path / "out")]
    assert main(["scan", str(tmp_path / "in"), *options]) == 0
    found = {row["input"].partition("/")[0]: row for row in rows(tmp_path / "out/cameras.csv")}
    assert [found["caf\\xe9.mp4"][key] for key in ("camera", "frames", "error")] == ["", "12", ""]
    assert "0.png" in found["junk"]["error"]
    assert found["drive"]["error"]
    assert main(["scan", str(tmp_path / "in/junk"), *options]) == 1


def test_nothing_to_scan_is_an_error(tmp_path, capsys):
    assert main(["scan", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "holds no bags, videos or images" in capsys.readouterr().err
