"""colcon builds, and what they install."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from degman_core.messages.bags import BagDialect
from ros import faults
from ros.rig import Rig

ROOT = Path(__file__).parents[2]
DETECTIONS_HASH = "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"


def clone(target):
    ignored = shutil.ignore_patterns(
        ".*", "build", "install", "log", "out", "*.egg-info", "__pycache__", "*.work"
    )
    return shutil.copytree(ROOT, target, symlinks=True, ignore=ignored)


def build(workspace):
    subprocess.run(
        [sys.executable, "-m", "colcon", "build"],
        cwd=workspace,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return workspace / "install"


def sourced(install, *command):
    return ["bash", "-c", 'source "$0/setup.bash" && exec "$@"', install, *command]


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    clone(workspace / "src/degman")
    return build(workspace)


def test_vision_msgs_has_jazzys_wire_format():
    assert BagDialect().types.hash_rihs01("vision_msgs/msg/Detection2DArray") == DETECTIONS_HASH
    assert (
        DETECTIONS_HASH
        in (Path(sys.prefix) / "share/vision_msgs/msg/Detection2DArray.json").read_text()
    )


def test_the_ready_workspace_builds(tmp_path):
    package = build(clone(tmp_path / "degman") / "ros2_ws") / "degman_ros"
    for name in ("lib/degman_ros/degman_monitor", "share/degman_ros/launch/monitor.launch.py"):
        assert (package / name).is_file()
    assert len([*package.glob("**/degman_core/weights/*.safetensors")]) == 3


def test_a_plain_clone_builds_and_replays_a_drive_with_a_fault(install, start, data):
    programs, config = (
        install / "degman_ros/lib/degman_ros",
        install / "degman_ros/share/degman_ros/config",
    )
    node = sourced(
        install,
        programs / "degman_monitor",
        "--ros-args",
        "--params-file",
        config / "monitor.yaml",
        "--",
    )
    with start(node) as rig:
        rig.wait_active()
        options = ["-p", f"source:={data / 'video/highway.mp4'}", "-p", "degrade:=fog:4@2-3"]
        options += ["-r", f"/camera/image_raw:={rig.namespace}/camera/image_raw"]
        with subprocess.Popen(
            sourced(install, programs / "degman_replay", "--ros-args", *options)
        ) as replay:
            try:
                rig.wait_safe(True, seconds=30)
                rig.wait_cause("fog")
                rig.wait_safe(True)
            finally:
                replay.terminate()
        assert replay.returncode == 0


@pytest.mark.skipif(not importlib.util.find_spec("launch_ros"), reason="needs ROS 2's launch")
@pytest.mark.parametrize("name", ["monitor", "replay"])
def test_launch_files(install, name, yolo11n, data, kitti, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", os.environ.get("AMENT_PREFIX_PATH", sys.prefix))
    argument = "image:=/front/image_raw" if name == "monitor" else f"source:={data / 'kitti'}"
    command = sourced(
        install, "ros2", "launch", "--noninteractive", "degman_ros", f"{name}.launch.py"
    )
    with Rig(tmp_path, {}, [*command, f"detector:={yolo11n}", argument], namespace="") as rig:
        camera = rig.camera(kitti, "front")
        rig.wait_active()
        rig.wait_safe(True, seconds=30)
        assert rig.next("degman/camera/detections").detections
        if name == "monitor":
            for fault in ("fog", "camera stops"):
                inject, cause = faults.FAULTS[fault]
                rig.wait_safe(False, inject(rig, camera))
                rig.wait_cause(cause)
                faults.clear(rig, camera)
                rig.wait_safe(True)
