"""colcon builds, and what they install."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from degman_core.messages.bags import BagDialect
from ros import faults
from ros.cameras import JpegCamera, RawCamera, VideoCamera
from ros.rig import Rig, wait_for

ROOT = Path(__file__).parents[2]
DETECTIONS_HASH = "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"


def clone(target):
    ignored = shutil.ignore_patterns(
        ".*", "build", "install", "log", "out", "*.egg-info", "__pycache__", "*.work"
    )
    return shutil.copytree(ROOT, target, symlinks=True, ignore=ignored)


def build(workspace):
    command = [sys.executable, "-m", "colcon", "build"]
    built = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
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


def test_the_ready_workspace_builds_on_humble_once_pip_has_raised_packaging(tmp_path, monkeypatch):
    """pip brings a new setuptools, which fails beside Ubuntu 22.04's packaging."""

    def use_packaging(version):
        target = tmp_path / version
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", target]
        subprocess.run([*pip, f"packaging=={version}"], check=True)
        monkeypatch.setenv("PYTHONPATH", str(target))

    workspace = clone(tmp_path / "degman") / "ros2_ws"
    use_packaging("21.3")
    with pytest.raises(AssertionError, match="strip_trailing_zero"):
        build(workspace)
    use_packaging(
        re.search(r"(?m)^packaging>=(.+)", (ROOT / "requirements-runtime.txt").read_text())[1]
    )
    package = build(workspace) / "degman_ros"
    for name in ("lib/degman_ros/degman_monitor", "share/degman_ros/launch/monitor.launch.py"):
        assert (package / name).is_file()
    assert len([*package.glob("**/degman_core/weights/*.safetensors")]) == 3
    assert {path.name for path in (package / "share/degman_ros/config").iterdir()} == {
        path.name for path in (ROOT / "config").iterdir()
    }


def test_a_plain_clone_builds_and_replays_a_drive_with_a_fault(install, start, highway_video):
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
        options = ["-p", f"source:={highway_video}", "-p", "degrade:=fog:4@2-3"]
        options += ["-r", f"__ns:={rig.namespace}"]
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


needs_launch = pytest.mark.skipif(
    not importlib.util.find_spec("launch_ros"), reason="needs ROS 2's launch"
)


@pytest.fixture
def launch(install, detector, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", os.environ.get("AMENT_PREFIX_PATH", sys.prefix))

    def launch(name, *arguments, namespace=""):
        command = ["ros2", "launch", "--noninteractive", "degman_ros", f"{name}.launch.py"]
        command += [
            f"detector:={detector}",
            *arguments,
            *[f"namespace:={namespace}"] * bool(namespace),
        ]
        return Rig(tmp_path, {}, sourced(install, *command), namespace)

    return launch


@needs_launch
def test_the_monitors_launch_file(launch, kitti_tracks):
    with launch("monitor", "image:=/front/image_raw", "classes:=Car,person") as rig:
        camera = rig.camera(kitti_tracks, "front")
        rig.wait_active()
        assert rig.next("diagnostics").status[0].name == "degman: gate"
        (node,) = psutil.Process(rig.process.pid).children()
        assert node.environ()["FASTRTPS_DEFAULT_PROFILES_FILE"].endswith("large_images.xml")
        for fault in (faults.FAULTS["fog"], faults.FAULTS["camera stops"]):
            rig.wait_safe(True, seconds=60)
            fault.inject(rig, camera)
            rig.wait_fault(fault)
            faults.clear(rig, camera)
    assert rig.process.returncode == 0


@needs_launch
@pytest.mark.parametrize("driver", [RawCamera, JpegCamera, VideoCamera])
def test_each_camera_fault_closes_a_launched_gate(launch, kitti_tracks, driver):
    with launch("monitor", "detector:=none") as rig:
        camera = rig.camera(kitti_tracks, driver=driver)
        rig.wait_active()
        for title, fault in faults.FAULTS.items():
            if fault.camera is driver and "inference" not in fault.named:
                rig.wait_safe(True, seconds=60)
                assert rig.stays_safe(20), title
                began = fault.inject(rig, camera)
                assert rig.wait_safe(False, began) - began <= fault.within, title
                rig.wait_fault(fault)
                faults.clear(rig, camera)


@needs_launch
def test_a_replay_in_a_namespace(launch, kitti_folder):
    with launch("replay", f"source:={kitti_folder}", namespace="/robot1") as rig:
        rig.wait_active()
        rig.wait_safe(True, seconds=60)
        assert rig.status()["topic"] == "/robot1/camera/image_raw"
        assert rig.next("degman/camera/detections").detections


@needs_launch
@pytest.mark.parametrize(
    ("name", "argument", "said"),
    [
        ("monitor", "config:=/nowhere.yaml", "ROS cannot start"),
        ("monitor", "rotate:=45", "rotate is "),
        ("replay", "source:=/nowhere", "degman: /nowhere"),
    ],
)
def test_a_launch_fails_with_its_process(launch, name, argument, said):
    with launch(name, argument) as rig:
        assert rig.process.wait(120) == 1
        assert said in rig.log.read_text()


@needs_launch
def test_a_stack_that_includes_degman_outlives_it(install, launch, tmp_path):
    (stack := tmp_path / "stack.launch.xml").write_text(
        """<launch>
        <include file="$(find-pkg-share degman_ros)/launch/monitor.launch.py">
          <arg name="rotate" value="45"/>
        </include>
        <executable cmd="sleep 600"/>
        </launch>"""
    )
    command = sourced(install, "ros2", "launch", "--noninteractive", stack)
    with Rig(tmp_path, {}, command, "") as rig:
        wait_for(lambda: "process has died" in rig.log.read_text(), 60)
        with pytest.raises(subprocess.TimeoutExpired):
            rig.process.wait(1)
        (other,) = psutil.Process(rig.process.pid).children()
    assert (rig.process.returncode, other.is_running()) == (1, False)
