"""One running node with one full-size camera, in two processes."""

import time

import cv2
import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import DurabilityPolicy, LivelinessPolicy

from degman_core.frames import decode_image
from degman_core.messages.builders import CAMERA_TOPICS, MARKERS_TYPE
from ros import faults
from ros.rig import wait_for

DEADLINE = 0.6


@pytest.fixture(scope="module")
def running(start, kitti):
    with start() as rig:
        rig.wait_active()
        rig.first_status = rig.wait_cause("no frame yet")
        rig.said_before_frames = {message.data for message in rig.since("degman/safe", 0)}
        rig.camera(kitti)
        yield rig


@pytest.fixture
def rig(running):
    faults.clear(running, running.cameras[0])
    running.wait_safe(True)
    return running


@pytest.fixture
def camera(rig):
    return rig.cameras[0]


def test_before_any_frame_it_is_closed_and_names_the_topic(running):
    assert running.said_before_frames == {False}
    assert running.first_status["severity"] == 3
    assert (
        f"nothing publishes {running.namespace}/camera/image_raw" in running.first_status["cause"]
    )


def test_it_publishes_what_the_pipeline_finds(rig, camera, pipeline, kitti):
    def numbered(index):
        message = camera.healthy(index)
        message.header.frame_id = str(index % 12)
        return message

    start = camera.switch(numbered)
    topic = "degman/camera/detections"
    message = wait_for(lambda: [m for m in rig.since(topic, start) if m.header.frame_id != "lens"])[
        0
    ]
    expected = pipeline(kitti[int(message.header.frame_id)])
    assert len(message.detections) == len(expected.detections) > 0
    for found, (xyxy, confidence, _, name) in zip(
        message.detections, expected.detections, strict=True
    ):
        box, hypothesis = found.bbox, found.results[0].hypothesis
        left, top = box.center.position.x - box.size_x / 2, box.center.position.y - box.size_y / 2
        assert [left, top, left + box.size_x, top + box.size_y] == pytest.approx(xyxy, abs=0.1)
        assert (hypothesis.class_id, hypothesis.score) == (
            name,
            pytest.approx(confidence, abs=1e-3),
        )
    status = rig.status()
    assert (status["severity"], status["regime"]) == (0, "nominal")
    assert 0 < rig.next("degman/camera/s_deg").data < float(status["threshold"])
    assert [status.name for status in rig.next("diagnostics").status] == [
        "degman: gate",
        "degman: camera",
    ]


def test_pictures_and_markers_come_when_subscribed(rig):
    subscriptions = [
        rig.listen("degman/camera/annotated", CAMERA_TOPICS["annotated"]),
        rig.listen("degman/markers", MARKERS_TYPE),
    ]
    assert decode_image(rig.next("degman/camera/annotated")).shape == (375, 1242, 3)
    text, bar, tick = rig.next("degman/markers").markers
    assert text.text == "camera NOMINAL"
    assert 0 < bar.scale.x < tick.pose.position.x
    for subscription in subscriptions:
        rig.unlisten(subscription)


def test_safe_offers_deadline_and_liveliness_and_is_not_latched(rig):
    (publisher,) = rig.node.get_publishers_info_by_topic(f"{rig.namespace}/degman/safe")
    qos = publisher.qos_profile
    assert (qos.durability, qos.liveliness) == (
        DurabilityPolicy.VOLATILE,
        LivelinessPolicy.MANUAL_BY_TOPIC,
    )
    assert qos.deadline.nanoseconds == qos.liveliness_lease_duration.nanoseconds == 200_000_000


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_fault_closes_the_gate_names_its_cause_and_clears(rig, camera, fault):
    inject, cause = faults.FAULTS[fault]
    began = inject(rig, camera)
    assert rig.wait_safe(False, began) - began < DEADLINE
    assert rig.wait_cause(cause)["safe"] == "false"
    if fault.startswith("inference") or fault == "truncated":
        quiet = time.monotonic()
        time.sleep(0.3)
        assert not rig.since("degman/camera/detections", quiet)
    faults.clear(rig, camera)
    rig.wait_safe(True)


def test_a_still_scene_and_a_new_resolution_keep_it_open(rig, camera, kitti):
    rng = np.random.default_rng(0)
    noisy = [
        cv2.add(kitti[0], rng.integers(2, size=kitti[0].shape, dtype=np.uint8)) for _ in range(12)
    ]
    camera.switch(lambda index: camera.message(noisy[index % 12]))
    assert rig.stays_safe(1.2)
    camera.switch(lambda index: camera.message(camera.frame(index)[:, 300:900].copy()))
    assert rig.stays_safe(1.2)


def test_under_overload_the_newest_frame_wins(rig, camera):
    dropped = int(rig.status()["dropped"])
    rig.fault_file.write_text("slow")
    camera.rate = 30
    try:
        assert rig.stays_safe(2)
        stamp = rig.next("degman/camera/detections").header.stamp
        # A queue would be over a second behind by now.
        assert time.time() - (stamp.sec + stamp.nanosec / 1e9) < 0.5
        assert int(rig.status()["dropped"]) > dropped + 20
    finally:
        camera.rate = 10


def test_parameters_change_live_and_wrong_ones_are_named(rig, camera):
    for name, value, reason in (
        ("timeout", -1.0, "timeout is -1.0"),
        ("bad_frames", 9, "bad_frames is larger than window"),
        ("confidence", "high", "confidence is 'high'"),
        ("detector", "none", "detector can only change"),
        ("timeuot", 1.0, "timeuot"),
    ):
        result = rig.set(name, value)
        assert not result.successful
        assert reason in result.reason
    assert rig.set("allow_repeats", True).successful
    camera.switch(lambda index: camera.healthy(0))
    assert rig.stays_safe(1)
    assert rig.set("allow_repeats", False).successful
    rig.wait_safe(False)


def test_deactivation_closes_it_and_activation_needs_the_self_test(rig):
    def change(transition):
        return rig.call("change_state", ChangeState, transition=Transition(id=transition)).success

    assert not change(Transition.TRANSITION_CONFIGURE)
    assert rig.stays_safe(0.3)
    assert change(Transition.TRANSITION_DEACTIVATE)
    done = time.monotonic()
    rig.wait_cause("inactive")
    rig.fault_file.write_text("no boxes")
    assert not change(Transition.TRANSITION_ACTIVATE)
    rig.wait_cause("self-test")
    assert {message.data for message in rig.since("degman/safe", done)} == {False}
    rig.fault_file.write_text("")
    for transition in (
        Transition.TRANSITION_CLEANUP,
        Transition.TRANSITION_CONFIGURE,
        Transition.TRANSITION_ACTIVATE,
    ):
        assert change(transition)
    rig.wait_safe(True)
