import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import psutil
import pytest
from selenium.webdriver.common.by import By

import generated
from degman_core.cli import main
from degman_core.degradations import degrade
from degman_core.frames import open_source
from degman_core.report.html import small_jpeg
from degman_core.scan.drives import by_camera
from degman_core.scan.overview import write_overview
from degman_core.scan.recordings import Tree
from degman_core.scan.rows import CameraRow
from degman_core.training.images import ImagePool
from footage import write_video
from recordings import IMAGE, START, camera, counting, write_mcap, write_ros1

FORMULA = "=1+1 [雪] <b>"
ALONE = ("--detector", "none", "--precision", "fp32")


def degraded(images, name, severity):
    return [degrade(image, name, severity, np.random.default_rng(0)) for image in images]


def scan(root, out, *options):
    return main([*map(str, ("scan", root, "--out", out, *options))])


@pytest.fixture(scope="module")
def fleet(kitti_folder, kitti, highway, tmp_path_factory):
    root, road = tmp_path_factory.mktemp("fleet"), highway[:70:2]
    rear = road[:15] + degraded(road[15:30], "fog", 4) + road[30:]
    write_mcap(root / "car 1/monday.mcap", camera(road, "/front") + camera(rear, "/rear"))
    (root / "car 1/cut off.bag").write_bytes(b"#ROSBAG V2.0\n" + bytes(50))
    (root / "car 1/notes.txt").write_text("not a recording")
    (root / "kitti").symlink_to(kitti_folder)
    (root / "car 1/loop").symlink_to(root)
    (root / FORMULA).mkdir()
    for index, frame in enumerate(degraded(kitti[:6], "dirt", 3)):
        png = cv2.imencode(".png", frame)[1].tobytes()
        (root / FORMULA / os.fsdecode(b"%d\xff.PNG" % index)).write_bytes(png)
    return root


@pytest.fixture(scope="module")
def arguments(fleet, detector):
    shared = ("scan", fleet, "--detector", detector, "--precision", "fp32")
    return lambda out, *more: [*map(str, (*shared, "--out", out, *more))]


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
    assert {(row["input"], row["camera"], row["fault"]) for row in episodes} == {
        (f"'{FORMULA}", "", "soiled"),
        ("car 1/monday.mcap", "/rear", "degraded"),
    }
    losses = [float(row["lost_seconds"]) for row in episodes]
    assert losses == sorted(losses, reverse=True)
    fog = next(row for row in episodes if row["cause"] == "fog")
    assert [float(fog[key]) for key in ("start", "end", "start_stamp")] == [
        1.5,
        3,
        START / 1e9 + 1.5,
    ]
    cameras = {(row["input"], row["camera"]): row for row in rows(scanned / "cameras.csv")}
    assert "cannot read the bag" in cameras["car 1/cut off.bag", ""]["error"]
    assert sorted(int(row["frames"]) for row in cameras.values()) == [0, 6, 12, 35, 35]
    assert len(frames(scanned)) == 88
    assert [row["path"] for row in rows(scanned / "passed-over.csv")] == [
        "car 1/loop",
        "car 1/notes.txt",
        "kitti/2011_09_26/calib_cam_to_cam.txt",
    ]


def test_a_dirty_lens_ranks_before_fog_that_lost_more(scanned, browser):
    dirty, *others = rows(scanned / "cameras.csv")
    assert (dirty["input"], dirty["workshop_fault"]) == (f"'{FORMULA}", "soiled")
    assert [row["needs_attention"] for row in (dirty, *others)] == ["True", *["False"] * 4]
    assert max(float(row["weather_seconds"]) for row in others) > float(dirty["workshop_seconds"])
    browser.get((scanned / "overview.html").as_uri())
    (card,) = browser.find_elements(By.TAG_NAME, "article")
    assert FORMULA in card.text
    assert "Clean it" in card.text
    assert card.find_element(By.TAG_NAME, "img").get_property("naturalWidth") == 560
    assert "car 1/notes.txt" in browser.find_element(By.TAG_NAME, "body").text
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("vehicles", [25, 1000])
def test_the_overview_of_a_thousand_recordings_stays_small(vehicles, browser, kitti, tmp_path):
    (tmp_path / "a.jpg").write_bytes(small_jpeg(kitti[0], None))
    dirt = {"workshop_share": 0.5, "workshop_fault": "soiled", "picture": "a.jpg"}
    found = [
        CameraRow(
            input=f"van{n % vehicles}/day{n}", camera=f"/{side}", seconds=60, weather_seconds=9
        ).model_copy(update={} if side else {"needs_attention": True, **dirt})
        for n in range(1000)
        for side in range(6)
    ]
    write_overview(tmp_path, "fleet", found, [])
    assert (tmp_path / "overview.html").stat().st_size < 4_000_000
    browser.get((tmp_path / "overview.html").as_uri())
    count = "return document.querySelectorAll(arguments[0]).length"
    assert browser.execute_script(count, "article img") == vehicles
    assert browser.execute_script(count, "article .trend .mend") == 1000
    assert browser.execute_script(count, "*") < 30_000


@pytest.mark.parametrize(
    ("topic", "cameras"),
    [
        (
            "/front",
            {"van1 /front": ["van1/friday", "van1/to town.bag"], "van2 /front": ["van2/friday"]},
        ),
        (
            "/front",
            {
                "a/car1 /front": ["a/car1.bag"],
                "a/car2 /front": ["a/car2_2024-05-01-10-00-00_0.bag"],
            },
        ),
        ("", {"van/rear": ["van/monday/rear.mp4", "van/tuesday/rear.mp4", "van/friday/rear.MP4"]}),
        ("", {"cam_1": ["cam_1_drive2.ts", "cam_1_drive10.ts"], "cam_2": ["20240501/cam_2.ts"]}),
        ("", {"leaf": ["leaf"], "van/17": ["van/17"], "van/18": ["van/18"]}),
    ],
)
def test_drives_are_of_one_camera_if_only_their_names_differ(topic, cameras):
    names = sorted(name for drives in cameras.values() for name in drives)
    found = by_camera(CameraRow(input=name, camera=topic) for name in names)
    assert {name: [row.input for row in drives] for name, drives in found.items()} == cameras


def test_each_camera_gets_its_own_settings_from_the_nodes_config(
    monitor_alone, configured, bdd, tmp_path, capsys
):
    road = [cv2.resize(image, (640, 360)) for image in bdd[:3]]
    configured(monitor_alone).calibrate(bdd, 0.05).save(tmp_path / "front.yaml")
    cv2.imwrite(str(tmp_path / "mask.png"), np.full((9, 9), 255, np.uint8))
    turned = [np.rot90(image, 2) for image in road]
    topics = {"/cam0/image": road, "/cam1/image": turned, "/cam2/image": road, "/other": road}
    messages = [message for topic, images in topics.items() for message in camera(images, topic)]
    write_mcap(tmp_path / "in/a.mcap", [*messages, ("/dead", IMAGE, 0, None)])
    generated.write_images(tmp_path / "in/rear", turned)
    (tmp_path / "node.yaml").write_text(f"""degman:
  ros__parameters:
    detector: none
    backend: tensorrt
    odometry: /odom
    timeout: 0.01
    cameras: [front, rear, side]
    front: {{image: /cam0/image, calibration: {tmp_path / "front.yaml"}}}
    rear: {{image: /cam1/image, rotate: 180}}
    side: {{image: /cam2/image, mask: {tmp_path / "mask.png"}}}
""")
    options = ("--config", tmp_path / "node.yaml", "--precision", "fp32", "--timeout", 0.5)
    assert scan(tmp_path / "in", tmp_path / "out", *options) == 0
    assert "its common settings:\n  a.mcap /other\n" in capsys.readouterr().out
    table = frames(tmp_path / "out").partition_by("camera", as_dict=True)
    front, rear, other, folder = (table[(t,)] for t in ("/cam0/image", "/cam1/image", "/other", ""))
    assert front["threshold"][0] != other["threshold"][0] == rear["threshold"][0]
    assert rear["s_deg"].to_list() == folder["s_deg"].to_list() == other["s_deg"].to_list()
    assert {*other["cause"]} == {"starting"}
    cameras = {row["camera"]: row for row in rows(tmp_path / "out/cameras.csv")}
    assert "the mask mask.png is 9x9" in cameras["/cam2/image"]["error"]
    assert cameras["/cam2/image"]["needs_attention"] == "False"
    assert (cameras["/dead"]["workshop_cause"], cameras["/dead"]["workshop_share"]) == (
        "no frames",
        "1.0",
    )


def test_a_released_scan_folder_is_set_aside_whole(kitti, tmp_path):
    def contents(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    released = Path(__file__).parents[1] / "released/scan"
    out = shutil.copytree(released, tmp_path / "scan")
    generated.write_images(tmp_path / "drives/front", kitti[:2])
    assert scan(tmp_path / "drives", out, *ALONE) == 0
    (out / "frames.jsonl").rename(out / "earlier-1/frames.jsonl")
    assert contents(out / "earlier-1") == contents(released)
    assert len(frames(out)) == 2
    assert frames(out).columns[: len(frames(released).columns)] == frames(released).columns
    for name in ("cameras.csv", "episodes.csv"):
        ours, theirs = ((f / name).read_text().splitlines()[0] for f in (out, released))
        assert ours.startswith(theirs)


def test_scores_without_detection_are_those_of_the_whole_pipeline(scanned, loaded, kitti):
    table = frames(scanned).filter(pl.col("input").str.starts_with("kitti"))
    assert table["s_deg"].to_list() == pytest.approx([loaded(f).s_deg for f in kitti], abs=1e-4)
    assert table["detections"].null_count() == 12


def test_exported_frames_are_whole_and_ready_for_training(scanned, fleet, tmp_path):
    counts = {path.name: len([*path.iterdir()]) for path in (scanned / "regimes").iterdir()}
    assert (counts.pop("nominal"), counts.pop("fog"), sum(counts.values())) == (12, 12, 6)
    exported = next(open_source(scanned / "regimes" / min(counts)).images())
    assert any((exported == image).all() for image in open_source(fleet / FORMULA).images())
    assert len(ImagePool.prepare(scanned / "regimes/fog", tmp_path)) == 12


def test_a_killed_scan_takes_its_workers_along_and_resumes(arguments, scanned, tmp_path):
    command = [sys.executable, "-m", "degman_core", *arguments(tmp_path, "--workers", 1)]

    def finished():
        outcomes = tmp_path.glob("parts/*/outcome.json")
        return {
            path: path.stat().st_mtime_ns for path in outcomes if b"cannot" not in path.read_bytes()
        }

    with subprocess.Popen(command) as process:
        while not finished() and process.poll() is None:
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children()
        process.kill()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            for _ in range(1500):
                if worker.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(0.02)
            assert worker.status() == psutil.STATUS_ZOMBIE
    before = finished()
    assert 0 < len(before) < 3
    assert main(arguments(tmp_path)) == 0
    assert before.items() <= finished().items()
    assert_same_frames(tmp_path, scanned)


def test_a_worker_that_crashes_fails_one_recording(arguments, tmp_path):
    command = [sys.executable, "-m", "degman_core", *arguments(tmp_path, "--workers", 1)]
    with subprocess.Popen(command) as process:
        while not [*tmp_path.glob("parts/*")] and process.poll() is None:
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    errors = [row["error"] for row in rows(tmp_path / "cameras.csv")]
    assert (process.returncode, sum("crashed" in error for error in errors)) == (0, 1)
    assert errors.count("") >= 2


def test_other_settings_and_changed_recordings_never_overwrite(kitti_folder, detector, tmp_path):
    drive = shutil.copytree(kitti_folder, tmp_path / "drive", copy_function=shutil.copyfile)
    out = drive / "scan"
    command = [
        "scan",
        str(drive),
        "--detector",
        str(detector),
        "--precision",
        "fp32",
        "--out",
        str(out),
    ]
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
        "lidar/a.m2ts": "lidar/a.m2ts",
        "lidar/b.264": "lidar/b.264",
        "ros2/unlisted.mcap": "ros2/unlisted.mcap",
        "ros2/ros2_1.db3": None,
        **{f"lidar/{n}.bin": None for n in range(30)},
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
    (tmp_path / "ros2/metadata.yaml").write_text("relative_file_paths:\n- ros2_0.db3")
    for part in range(3):
        write_ros1(tmp_path / f"split/a_{part}.bag", counting(part, part + 1, ros1=True))
    tree = Tree(tmp_path)
    found = {recording.name: len(recording.parts) for recording in tree.recordings}
    assert (found.pop("split/a_0.bag"), found["ros2"]) == (3, 2)
    assert sorted(found) == sorted(filter(None, expected.values()))
    assert {row.path: row.files for row in tree.passed_over()} == {
        "lidar/*.bin": 30,
        **dict.fromkeys((".trash", "lidar/scan.json", "newest.mp4", "out/frames.jsonl"), 1),
        **dict.fromkeys(("drive/oxts/timestamps.txt", "drive/oxts/data/0.txt"), 1),
    }


def test_odd_recordings_are_reported_and_the_rest_go_on(kitti_folder, kitti, tmp_path):
    drive = shutil.copytree(kitti_folder, tmp_path / "in/drive", copy_function=shutil.copyfile)
    next(drive.rglob("calib_cam_to_cam.txt")).write_bytes(b"caf\xe9: 1")
    write_video(tmp_path / "a.mp4", kitti).rename(tmp_path / "in" / os.fsdecode(b"caf\xe9.mp4"))
    (tmp_path / "in/junk").mkdir()
    (tmp_path / "in/junk/0.png").write_text("junk")
    options = [*ALONE, "--topic", "/front", "--out", str(tmp_path / "out")]
    assert main(["scan", str(tmp_path / "in"), *options]) == 0
    found = {row["input"].partition("/")[0]: row for row in rows(tmp_path / "out/cameras.csv")}
    assert [found["caf\\xe9.mp4"][key] for key in ("camera", "frames", "error")] == ["", "12", ""]
    assert "0.png" in found["junk"]["error"]
    assert found["drive"]["error"]
    assert main(["scan", str(tmp_path / "in/junk"), *options]) == 1


def test_nothing_to_scan_is_an_error(tmp_path, capsys):
    assert main(["scan", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "holds no bags, videos or images" in capsys.readouterr().err
