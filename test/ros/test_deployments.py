"""Nodes that are set up in other ways: clocks, transports, several cameras, and bad parameters."""

import array
import itertools
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from nav_msgs.msg import Odometry
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Trigger

import footage
from degman_core import Calibration
from degman_core.config import GateSettings
from degman_core.degradations import degrade
from degman_core.frames import Frame, open_source
from degman_core.messages.bags import atomic_bag
from degman_core.watch import watch
from degman_ros.dialect import MESSAGES
from ros import faults
from ros.cameras import FFMPEG_TYPE, FOXGLOVE_TYPE, JpegCamera, RawCamera, VideoCamera
from ros.rig import wait_for

ROOT = Path(__file__).parents[2]
# Where a test wants the gate open, a busy machine must not close it.
PATIENT = {"timeout": 3}


@pytest.fixture(scope="module")
def small(kitti_tracks):
    return [cv2.resize(frame, (640, 192), interpolation=cv2.INTER_AREA) for frame in kitti_tracks]


def test_a_bag_gives_the_same_verdicts_played_to_the_node_as_offline(
    start, monitor_alone, small, tmp_path
):
    gate, period = {"timeout": 1.1, "recovery": 0.3}, 0.2
    with atomic_bag(tmp_path / "bag") as bag:
        for index in (*range(38), *range(45, 50)):
            image = (
                small[index] // 128 if 28 <= index < 32 else small[15 if 15 < index < 23 else index]
            )
            time_sent = 1000 + period * index
            stamp = time_sent - 0.7 * (7 <= index < 11)
            bag.add_frame("camera", Frame(time_sent, image, header=(round(stamp * 1e9), "")))
    frames = [*open_source(tmp_path / "bag")]
    offline = [verdict for _, verdict in watch(monitor_alone, frames, GateSettings(**gate))]
    assert {"late", "frozen", "blank", "no_frames", "none"} <= {str(v.fault) for v in offline}

    with start(detector="none", **gate) as rig:
        rig.wait_active()
        publisher = rig.node.create_publisher(
            type(MESSAGES.image(MESSAGES.header(0), small[0])), "camera/image_raw", 5
        )
        wait_for(publisher.get_subscription_count)
        rig.wait_cause("sends nothing")
        offset = time.monotonic() - frames[0].stamp
        for index, frame in enumerate(frames):
            message = MESSAGES.image(MESSAGES.header(frame.header[0], str(index)), frame.image)
            time.sleep(max(frame.stamp + offset - time.monotonic(), 0))
            publisher.publish(message)
        rig.wait_cause("no frame for over")
    live = {int(s["header"].frame_id): s for s in rig.statuses(0) if s["header"].frame_id}
    expected = [(verdict.state, verdict.fault) for verdict in offline]
    found = {index: (status["state"], status["fault"]) for index, status in live.items()}
    assert [kind for kind, _ in itertools.groupby(found.values())] == [
        kind for kind, _ in itertools.groupby(expected)
    ]
    # The player's jitter can move a change by one frame.
    assert all(kind in expected[max(index - 1, 0) : index + 2] for index, kind in found.items())


def test_odd_stamps_and_sim_time_without_a_clock(start, small):
    with start(use_sim_time=True, detector="none", **PATIENT) as rig:
        camera = rig.camera(small)
        camera.switch(lambda index: camera.message(camera.frame(index), 0))
        rig.wait_safe(True, seconds=60)
        for stamp in (
            lambda index: 100 + index % 12 / 10,
            lambda index: time.time() + 3600,
            lambda index: time.time() + 3600 - 0.15 * (index % 2),
        ):
            camera.switch(
                lambda index, stamp=stamp: camera.message(camera.frame(index), stamp(index))
            )
            assert rig.stays_safe(14)
        camera.switch(lambda index: None)
        assert rig.set("timeout", 0.5).successful
        rig.wait_safe(False)


def test_an_absolute_age_limit_and_a_last_word_on_shutdown(start, kitti):
    with start(detector="none", max_age=1) as rig:
        camera = rig.camera(kitti)
        camera.switch(lambda index: camera.message(camera.frame(index), time.time() - 2))
        rig.wait_active()
        assert float(rig.wait_cause("over 1 s from the clock")["stamp_lag_s"]) == pytest.approx(
            2, abs=0.3
        )
        camera.switch(camera.healthy)
        rig.wait_safe(True)
        assert not rig.heard["degman/camera/detections"]
        asked = time.monotonic()
        rig.process.send_signal(signal.SIGTERM)
        rig.wait_safe(False, asked)
        assert rig.process.wait(10) == 0


def test_the_documented_consumer_takes_a_killed_node_for_unsafe(start, kitti):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.DOTALL)[
        1
    ]
    with start(detector="none") as rig:
        scope = {}
        exec(code.replace('"/degman/safe"', '"degman/safe"'), scope)
        consumer = scope["CameraTrust"](rig.node)
        assert not consumer.safe
        rig.camera(kitti)
        wait_for(lambda: consumer.safe, 60)
        rig.process.kill()
        wait_for(lambda: not consumer.safe)


def test_diagnostics_follow_a_simulators_clock_even_without_use_sim_time(start):
    def stamp():
        return Time.from_msg(rig.next("diagnostics").header.stamp).nanoseconds / 1e9

    with start(detector="none") as rig:
        rig.wait_active()
        assert stamp() == pytest.approx(time.time(), abs=10)
        clock = rig.node.create_publisher(Clock, "clock", 1)
        wait_for(lambda: clock.publish(Clock(clock=Time(seconds=42).to_msg())) or stamp() == 42)
        # A simulator that is paused has not gone.
        assert [stamp() for _ in range(4)] == [42] * 4
        rig.node.destroy_publisher(clock)
        wait_for(lambda: stamp() > 1e9)


def test_a_node_in_a_namespace_ignores_another_robots_camera(start, small):
    with start(detector="none") as rig:
        rig.cameras.append(RawCamera(rig.node, "/camera/image_raw", small))
        rig.wait_active()
        cause = rig.wait_cause("there are images on")["cause"]
        assert f"nothing publishes {rig.namespace}/camera/image_raw" in cause
        assert rig.status()["received"] == "0"


def test_odometry_shows_that_a_still_picture_is_frozen(start, small):
    with start(detector="none", odometry="odom", **PATIENT) as rig:
        motion = Odometry()
        publisher = rig.node.create_publisher(Odometry, "odom", 1)
        camera = rig.camera([])

        def standing_view(index):
            publisher.publish(motion)
            return camera.message(footage.noisy(small[0], 1.5, index))

        camera.switch(standing_view)
        rig.wait_safe(True, seconds=60)
        assert rig.stays_safe(10)
        motion.twist.twist.linear.x = 10.0
        assert rig.set("timeout", 0.5).successful
        rig.wait_status(lambda status: status["fault"] == "frozen")


@pytest.fixture(scope="module")
def compressed(start):
    with start(detector="none") as rig:
        rig.wait_active()
        yield rig


@pytest.fixture
def driven(compressed, small):
    """Starts a camera of any kind on the one topic."""

    def drive(driver, **options):
        # Until then the node could still be reading the last camera's type.
        compressed.wait_cause("nothing publishes")
        camera = compressed.camera(small, driver=driver, **options)
        compressed.wait_safe(True)
        return camera

    yield drive
    faults.clear(compressed, camera := compressed.cameras.pop())
    camera.stop()


@pytest.mark.parametrize(
    "name", [name for name, fault in faults.FAULTS.items() if fault.camera is not RawCamera]
)
def test_a_broken_compressed_stream_closes_the_gate(compressed, driven, name):
    fault = faults.FAULTS[name]
    fault.inject(compressed, camera := driven(fault.camera))
    assert compressed.wait_fault(fault)["safe"] == "false"
    faults.clear(compressed, camera)
    compressed.wait_safe(True)


@pytest.mark.parametrize(("kind", "codec"), [(FFMPEG_TYPE, "h265"), (FOXGLOVE_TYPE, "h264")])
def test_video_loses_no_packet_though_its_frames_are_dropped(compressed, driven, kind, codec):
    driven(VideoCamera, kind=kind, codec=codec, rate=30)
    compressed.fault_file.write_text("slow")
    began, dropped = time.monotonic(), int(compressed.status()["dropped"])
    compressed.wait_status(lambda status: int(status["dropped"]) > dropped + 10)
    scored = [status for status in compressed.statuses(began) if "level" in status]
    assert {(status["level"], status["error"]) for status in scored} == {("nominal", "")}
    assert "lens" in {status["header"].frame_id for status in scored}


def test_six_cameras_run_from_the_shipped_config_and_only_the_required_stop_the_vehicle(
    start, small
):
    config = ROOT / "config/six_cameras.yaml"
    names = ["front", "front_left", "front_right", "rear", "rear_left", "rear_right"]
    with start(config=config, names=names, **PATIENT) as rig:
        rig.wait_active()
        cameras = {name: rig.camera(small, name, rate=4) for name in names[:5]}
        rig.wait_safe(True, seconds=60)
        for name in cameras:
            rig.wait_safe(True, seconds=60, camera=name)
        assert rig.wait_cause("nothing publishes", "rear_right")["required"] == "false"

        faults.FAULTS["capped"].inject(rig, cameras["rear"])
        rig.wait_safe(False, camera="rear")
        assert rig.stays_safe(3, "front")

        def levels():
            return [entry.level[0] for entry in rig.next("diagnostics").status]

        # On a busy machine, a camera that is not required may have to wait its turn.
        wait_for(lambda: levels() == [0, 0, 0, 0, 2, 0, 3], 60, "each camera's level")

        faults.FAULTS["capped"].inject(rig, cameras["front_left"])
        rig.wait_safe(False)
        rig.wait_safe(True, camera="front")
        assert rig.next("diagnostics").status[0].message.startswith("front_left: ")


def test_under_overload_a_required_camera_is_served_first(start, small):
    parameters = {"rear.required": False, "side.required": False, "side.imgsz": 320}
    with start(detector="none", cameras=["rear", "side", "front"], **parameters, **PATIENT) as rig:
        rig.wait_active()
        for name in ("rear", "side", "front"):
            rig.camera(small, name, rate=20)
            rig.wait_safe(True, camera=name)
        rig.fault_file.write_text("slow")
        began = time.monotonic()
        assert rig.stays_safe(30, "front")
        front, *others = (
            sum(bool(status["header"].frame_id) for status in rig.statuses(began, name))
            for name in ("front", "rear", "side")
        )
        assert front > 3 * sum(others)


def test_the_calibrate_service_fits_one_camera_and_refuses_a_bad_one(start, small, tmp_path):
    parameters = {
        "calibration_folder": tmp_path,
        "calibration_frames": 25,
        "false_alarm_rate": 0.05,
    }
    with start(detector="none", cameras=["front", "rear"], **parameters, **PATIENT) as rig:
        rig.wait_active()
        rig.camera(small, "front")
        rear = rig.camera(small, "rear", JpegCamera, reliable=False, rate=20)
        rig.wait_safe(True)
        usual = float(rig.status("front")["threshold"])

        response = rig.call("rear/calibrate", Trigger)
        assert response.success, response.message
        fitted = Calibration.load(response.message).conditions[0].threshold
        assert fitted != pytest.approx(usual, abs=1e-3)
        assert "Still flagged from these severities" in rig.log.read_text()

        def uses(threshold):
            rig.status("rear")
            rig.wait_status(lambda s: abs(float(s.get("threshold", 9)) - threshold) < 1e-3, "rear")

        uses(fitted)
        assert float(rig.status("front")["threshold"]) == usual
        assert rig.set("confidence", 0.4).successful
        uses(fitted)
        assert rig.set("rear.calibration", "").successful
        uses(usual)
        assert rig.set("rear.calibration", response.message).successful
        uses(fitted)

        rear.frames = [degrade(frame, "dirt", 5, np.random.default_rng(0)) for frame in small]
        rig.wait_safe(False)
        refusal = rig.call("rear/calibrate", Trigger)
        assert not refusal.success
        assert "lens; clean it" in refusal.message
        assert [*map(str, tmp_path.glob("*.yaml"))] == [response.message]
        assert rig.change("deactivate")
        assert rig.call("rear/calibrate", Trigger).message == "the node is not active"


def test_forced_reliability_explains_a_best_effort_camera_and_a_bit_depth_is_applied(start, kitti):
    with start(
        detector="none", **{"camera.reliability": "reliable", "camera.bit_depth": 10}
    ) as rig:
        rig.camera(kitti, reliable=False)
        rig.wait_active()
        rig.wait_cause("is best effort, but reliability is set to reliable")
        rig.cameras.pop().stop()
        grey = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY).astype("<u2") * 4 for frame in kitti]
        fields = {"height": 375, "width": 1242, "step": 2484, "encoding": "mono16"}
        rig.camera([]).switch(
            lambda index: MESSAGES.make(
                "sensor_msgs/msg/Image", data=array.array("B", grey[index % 12].tobytes()), **fields
            )
        )
        rig.wait_safe(True)


@pytest.mark.parametrize("profile", ["fastdds_large_images", "fastdds_large_images_localhost"])
def test_the_dds_profiles_carry_large_best_effort_frames(start, monkeypatch, profile):
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(ROOT / f"config/{profile}.xml"))
    # Fast DDS reads its profile once for each process, so the camera needs a fresh one.
    with start(detector="none") as rig:
        camera = (
            "import time, numpy, rclpy; from ros.cameras import RawCamera; rclpy.init();"
            "frames = numpy.zeros((1, 1080, 1920, 3), 'uint8');"
            f"node = rclpy.create_node('camera', namespace='{rig.namespace}');"
            "RawCamera(node, 'camera/image_raw', frames, reliable=False);"
            "time.sleep(60)"
        )
        with subprocess.Popen([sys.executable, "-c", camera], cwd=ROOT / "test") as process:
            try:
                rig.wait_active()
                rig.wait_status(lambda status: int(status["received"]) > 20)
                # Without the profile, next to none arrive.
                assert re.search(
                    "best_effort.*FASTRTPS_DEFAULT_PROFILES_FILE=", rig.log.read_text()
                )
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"timeuot": 1}, "unknown setting 'timeuot' (did you mean 'timeout'?)"),
        ({"front.image": "/x"}, "'front.image' belongs to no camera"),
        ({"camera.bit_depth": 40}, "camera: bit_depth is 40"),
        ({"detector": "/nowhere/yolo11n.pt"}, "/nowhere/yolo11n.pt do not exist"),
        ({"camera.required": False}, "no camera is required"),
        ({"camera.calibration": "/nowhere.yaml"}, "/nowhere.yaml"),
    ],
)
def test_a_node_that_cannot_work_exits_and_says_why(start, parameters, message):
    with start(**parameters) as rig:
        assert rig.process.wait(60) == 1
        assert message in rig.log.read_text()
        assert not any(said.data for said in rig.since("degman/safe", 0))


def test_a_config_as_an_editor_saves_it_with_an_empty_list_and_a_bare_off(start, tmp_path):
    lines = ["/**/degman:", "  ros__parameters:", "    classes: []", "    camera: {enhance: off}"]
    (config := tmp_path / "own.yaml").write_text("\r\n".join(lines), "utf-8-sig")
    with start(config=config, detector="none") as rig:
        rig.wait_active()
        assert rig.set("timeout", 1).successful
        assert "read-only" in rig.set("autoware", True).reason


def test_autoware_without_its_package_is_said_at_start_up(start):
    hidden = "import sys; sys.modules['tier4_perception_msgs'] = None"
    code = f"{hidden}; from degman_ros.monitor_node import main; main()"
    with start([sys.executable, "-c", code], autoware=True) as rig:
        assert rig.process.wait(60) == 1
        assert "needs the ROS package tier4_perception_msgs" in rig.log.read_text()
        assert "Traceback" not in rig.log.read_text()


@pytest.mark.parametrize("program", ["monitor_node", "replay_node"])
def test_a_params_file_that_does_not_parse_is_named_without_a_traceback(program, tmp_path):
    (broken := tmp_path / "tabs.yaml").write_text("degman:\n\tros__parameters: {timeout: 1}\n")
    command = [sys.executable, "-m", f"degman_ros.{program}", "--ros-args", "--params-file", broken]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert re.search(r"degman: .*tabs\.yaml", ended.stderr)
    assert "Traceback" not in ended.stderr
