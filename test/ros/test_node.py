"""One running node with one full-size camera, in two processes."""

import time

import numpy as np
import psutil
import pytest
from rclpy.qos import DurabilityPolicy, LivelinessPolicy
from rclpy.time import Time

import footage
from degman_core.degradations import degrade
from degman_core.frames import decode_image
from degman_core.messages.builders import CAMERA_TOPICS, MARKERS_TYPE
from ros import faults
from ros.cameras import RawCamera
from ros.rig import wait_for

# test/core takes every broken stream through the same `Camera`; these show that the node does.
STREAMS = ("frozen under a clock", "lower half frozen", "two of five black", "sheared")
RAW_FAULTS = [
    name
    for name, fault in faults.FAULTS.items()
    if fault.camera is RawCamera and (name not in footage.BROKEN or name in STREAMS)
]


@pytest.fixture(scope="module")
def running(start, kitti_tracks):
    with start(autoware=True, autoware_labels=["person=ANIMAL"]) as rig:
        for topic in ("s_deg", "soiling", "needs_cleaning", "rois"):
            rig.listen(f"degman/camera/{topic}", CAMERA_TOPICS[topic])
        rig.wait_active()
        rig.first_status = rig.wait_cause("no frame yet")
        wait_for(lambda: "nothing publishes" in rig.log.read_text(), what="the log to say why")
        rig.said_before_frames = {message.data for message in rig.since("degman/safe", 0)}
        rig.camera(kitti_tracks)
        yield rig


@pytest.fixture
def rig(running):
    faults.clear(running, running.cameras[0])
    running.wait_safe(True)
    return running


@pytest.fixture
def camera(rig):
    return rig.cameras[0]


@pytest.fixture
def patient(rig):
    """A busy machine must not close a gate that a test wants open."""
    assert rig.set("timeout", 3).successful
    rig.wait_safe(True)
    yield
    assert rig.set("timeout", 0.5).successful


def messages_of_one_frame(rig, camera, *topics):
    """The frame's picture, and its message on each topic."""

    def numbered(index):
        message = camera.healthy(index)
        message.header.frame_id = str(index)
        return message

    start = camera.switch(numbered)

    def complete():
        heard = [rig.since(f"degman/camera/{topic}", start) for topic in topics]
        by_frame = [{message.header.frame_id: message for message in own} for own in heard]
        shared = set.intersection(*map(set, by_frame)) - {"lens"}
        return [(camera.frame(int(key)), *(own[key] for own in by_frame)) for key in shared]

    return wait_for(complete)[0]


def corners(detection):
    centre, width, height = (
        detection.bbox.center.position,
        detection.bbox.size_x,
        detection.bbox.size_y,
    )
    return [
        centre.x - width / 2,
        centre.y - height / 2,
        centre.x + width / 2,
        centre.y + height / 2,
    ]


def test_before_any_frame_it_is_closed_and_names_the_topic(running):
    assert running.said_before_frames == {False}
    status = running.first_status
    assert (status["severity"], status["fault"]) == (3, "starting")
    assert f"nothing publishes {running.namespace}/camera/image_raw" in status["cause"]


def test_it_publishes_what_the_pipeline_finds(rig, camera, pipeline):
    frame, message, status = messages_of_one_frame(rig, camera, "detections", "status")
    expected = pipeline(frame)
    assert len(message.detections) == len(expected.detections) > 0
    for found, (xyxy, confidence, _, name) in zip(
        message.detections, expected.detections, strict=True
    ):
        assert corners(found) == pytest.approx(xyxy, abs=0.1)
        assert found.results[0].hypothesis.class_id == name
        assert found.results[0].hypothesis.score == pytest.approx(confidence, abs=1e-3)
    values = {entry.key: entry.value for entry in status.status[0].values}
    assert float(values["s_deg"]) == pytest.approx(expected.s_deg, abs=1e-3)
    assert (values["regime"], values["fault"]) == ("nominal", "none")
    assert 0 < rig.next("degman/camera/s_deg").data < expected.threshold
    assert [status.name for status in rig.next("diagnostics").status] == [
        f"{rig.namespace}/degman: gate",
        f"{rig.namespace}/degman: camera",
    ]


def test_objects_keep_their_ids_from_frame_to_frame(rig):
    start = time.monotonic()
    wait_for(lambda: len(rig.since("degman/camera/detections", start)) > 10)
    frames = [
        [int(found.id) for found in message.detections]
        for message in rig.since("degman/camera/detections", start)
    ]
    assert all(len({*ids}) == len(ids) for ids in frames)
    assert len(set().union(*frames)) < 0.8 * sum(map(len, frames))


def test_autowares_message_holds_the_same_boxes(rig, camera):
    _, message, rois = messages_of_one_frame(rig, camera, "detections", "rois")
    labels = {"car": 1, "truck": 2, "bus": 3, "motorcycle": 5, "bicycle": 6, "person": 8}
    assert rois.header == message.header
    assert len(rois.feature_objects) == len(message.detections) > 0
    for found, ours in zip(message.detections, rois.feature_objects, strict=True):
        roi, hypothesis = ours.feature.roi, found.results[0].hypothesis
        box = [roi.x_offset, roi.y_offset, roi.x_offset + roi.width, roi.y_offset + roi.height]
        assert box == pytest.approx(corners(found), abs=0.51)
        assert ours.object.existence_probability == pytest.approx(hypothesis.score)
        assert [c.label for c in ours.object.classification] == [labels.get(hypothesis.class_id, 0)]


def test_dirt_that_stays_is_mapped_and_asks_for_cleaning(rig, camera, pipeline):
    assert not rig.next("degman/camera/needs_cleaning").data
    clean = camera.frames
    camera.frames = [degrade(frame, "dirt", 4, np.random.default_rng(0)) for frame in clean[:12]]
    try:
        frame, soiling, status = messages_of_one_frame(rig, camera, "soiling", "status")
        expected = pipeline(frame)
        assert (soiling.encoding, soiling.step) == ("mono8", soiling.width)
        sent = np.reshape(soiling.data, (soiling.height, soiling.width))
        assert sent == pytest.approx(255 * expected.soiling, abs=1)
        values = {entry.key: entry.value for entry in status.status[0].values}
        assert float(values["soiled_share"]) == pytest.approx(expected.soiled_share, abs=0.005)
        wait_for(lambda: rig.next("degman/camera/needs_cleaning").data)
    finally:
        camera.frames = clean


def test_pictures_and_markers_come_when_subscribed(rig, patient):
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


@pytest.mark.parametrize("topic", ["safe", "camera/safe"])
def test_safe_offers_deadline_and_liveliness_and_is_not_latched(rig, topic):
    (publisher,) = rig.node.get_publishers_info_by_topic(f"{rig.namespace}/degman/{topic}")
    qos = publisher.qos_profile
    assert (qos.durability, qos.liveliness) == (
        DurabilityPolicy.VOLATILE,
        LivelinessPolicy.MANUAL_BY_TOPIC,
    )
    assert qos.deadline.nanoseconds == qos.liveliness_lease_duration.nanoseconds == 200_000_000


@pytest.mark.parametrize("name", RAW_FAULTS)
def test_a_fault_closes_the_gate_names_its_cause_and_clears(rig, camera, name):
    fault = faults.FAULTS[name]
    began = fault.inject(rig, camera)
    assert rig.wait_fault(fault)["safe"] == "false"
    rig.wait_safe(False)
    rig.wait_safe(False, camera="camera")
    if fault.named <= {"inference", "unusable"} and name != "second publisher":
        quiet = time.monotonic()
        wait_for(lambda: len(rig.statuses(quiet)) > 2)
        assert not rig.since("degman/camera/detections", quiet)
    elif name != "second publisher":
        # Counted in frames, which a busy machine can only make fewer.
        trusted = [status for status in rig.statuses(began) if status["safe"] == "true"]
        assert len(trusted) <= fault.within * camera.rate + 1
    faults.clear(rig, camera)
    rig.wait_safe(True)


def test_after_a_dropout_and_for_a_slow_camera_the_cause_is_the_camera(rig, camera):
    camera.switch(lambda index: None)
    rig.wait_cause("sends nothing")
    stopped = time.monotonic()
    camera.switch(lambda index: None if index % 7 else camera.healthy(index))
    assert rig.wait_cause("sends only every")["fault"] == "no_frames"
    camera.switch(camera.healthy)
    rig.wait_cause("recovering: no frame")
    closed = [status["fault"] for status in rig.statuses(stopped) if status["safe"] == "false"]
    assert closed.count("no_frames") > 0.7 * len(closed)


def test_a_new_resolution_keeps_it_open(rig, camera, patient):
    camera.switch(lambda index: camera.message(camera.frame(index)[:, 300:900].copy()))
    assert rig.stays_safe(10)


def test_under_overload_the_newest_frame_wins(rig, camera, patient):
    dropped = int(rig.status()["dropped"])
    rig.fault_file.write_text("slow")
    camera.rate = 30
    try:
        assert rig.stays_safe(12)
        status = rig.wait_status(lambda status: int(status["dropped"]) > dropped + 20)
        # A queue would be over 20 frames behind by now.
        assert (
            time.time() - Time.from_msg(status["header"].stamp).nanoseconds / 1e9 < 20 / camera.rate
        )
    finally:
        camera.rate = 10


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("timeout", -1.0, "timeout is -1.0"),
        ("bad_frames", 9, "bad_frames is larger than window"),
        ("confidence", "high", "confidence is 'high'"),
        ("detector", "none", "detector can only change"),
        ("camera.imgsz", 320, "camera.imgsz can only change"),
        ("timeuot", 1.0, "did you mean 'timeout'"),
        ("classes", ["car", "tank"], "no class 'tank'; it has: person, bicycle"),
        ("camera.required", False, "no camera is required"),
        ("camera.calibration", "/nowhere.yaml", "/nowhere.yaml"),
        ("autoware_labels", "car=TANK", "is not CLASS=LABEL"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(rig, name, value, reason):
    result = rig.set(name, value)
    assert not result.successful
    assert reason in result.reason


def test_classes_the_detectors_rate_and_the_gate_change_live(rig, camera, patient):
    def names(frames):
        rig.status()
        start = time.monotonic()
        assert rig.stays_safe(frames)
        heard = rig.since("degman/camera/detections", start)
        return [found.results[0].hypothesis.class_id for m in heard for found in m.detections]

    rarest = min(seen := names(5), key=seen.count)
    assert rig.set("camera.classes", ["toaster", rarest.upper()]).successful
    assert {*names(3)} <= {"toaster", rarest}
    assert rig.set("camera.classes", ["toaster"]).successful
    assert {*names(3)} <= {"toaster"}
    assert rig.set("camera.classes", None).successful
    assert {*names(3)} - {"toaster"}

    assert rig.set("detect_rate", 2).successful
    start = time.monotonic()
    assert rig.stays_safe(15)
    assert (
        0 < len(rig.since("degman/camera/detections", start)) <= 2 * (time.monotonic() - start) + 2
    )
    assert rig.set("detect_rate", 0).successful

    assert rig.set("allow_repeats", True).successful
    camera.switch(lambda index: camera.healthy(index // 100 * 100))
    assert rig.stays_safe(5)
    assert rig.set("allow_repeats", False).successful
    assert rig.set("timeout", 0.5).successful
    rig.wait_cause("repeats")


@pytest.mark.parametrize("part", ["verdict", "stamp"])
def test_the_heartbeat_says_false_while_it_fails_and_outlives_the_fault(rig, part):
    rig.fault_file.write_text(part)
    closed = rig.wait_safe(False)
    wait_for(lambda: len(rig.since("degman/safe", closed)) > 25)
    assert {message.data for message in rig.since("degman/safe", closed)} == {False}
    assert f"RuntimeError: no {part}" in rig.log.read_text()
    rig.fault_file.write_text("")
    rig.wait_safe(True)


def test_deactivation_closes_it_and_activation_needs_the_self_test(rig):
    assert not rig.change("configure")
    assert rig.change("deactivate")
    assert rig.wait_cause("inactive")["fault"] == "inactive"
    done = rig.wait_safe(False)
    rig.fault_file.write_text("wrong")
    assert not rig.change("activate")
    rig.wait_cause("self-test: ")
    assert {message.data for message in rig.since("degman/safe", done)} == {False}
    rig.fault_file.write_text("")
    assert rig.change("activate")
    rig.wait_safe(True)


def test_lifecycle_cycles_keep_no_memory_and_no_threads(rig):
    node, used = psutil.Process(rig.process.pid), []
    for _ in range(4):
        assert rig.change("deactivate", "cleanup")
        used.append((node.memory_info().rss / 1e6, node.num_threads()))
        rig.wait_safe(False, camera="camera")
        assert rig.change("configure", "activate")
        rig.wait_safe(True)
    (memory, threads), (last_memory, last_threads) = used[1], used[-1]
    assert last_threads <= threads + 1, used
    assert last_memory < memory + 60, used
