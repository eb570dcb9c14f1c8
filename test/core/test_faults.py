"""Broken streams close the gate with a true cause, and healthy ones that look alike do not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from degman_core.camera.repeats import LONGEST_LOOP
from degman_core.config import GateSettings
from degman_core.degradations import degrade
from degman_core.frames import open_source
from degman_core.frames.frame import Motion
from degman_core.watch import watch
from footage import BROKEN, braking, broken, noisy, stream, write_video

ONSET = 1.6
DRIVING, STANDING = Motion(10, 0), Motion(0, 0)


@pytest.fixture(params=["kitti_tracks", "highway"])
def clip(request):
    """Five seconds of frames, their rate, and the first frame of a fault."""
    images, rate = request.getfixturevalue(request.param), 10
    if request.param == "highway":
        images, rate = images[::2], 12.5
    return images[: int(5 * rate)], rate, round(ONSET * rate)


@pytest.fixture
def play(monitor_alone):
    def verdicts(frames, **settings):
        played = watch(monitor_alone, frames, GateSettings(**settings))
        return {scored.frame.stamp: verdict for scored, verdict in played}

    return verdicts


@pytest.fixture
def encode(tmp_path):
    def frames(images, rate, crf=23):
        path = write_video(
            tmp_path / "clip.mp4", images, round(rate), crf=str(crf), g="15", threads="1"
        )
        return [frame.at(index / rate) for index, frame in enumerate(open_source(path))]

    return frames


def assert_closes(verdicts, faults, within=1.5):
    assert [verdict.safe for time, verdict in verdicts.items() if time < ONSET][-1]
    late = [verdict for time, verdict in verdicts.items() if time >= ONSET + within]
    assert {verdict.safe for verdict in late} == {False}
    assert {verdict.fault for verdict in late} <= faults


def assert_stays_open(verdicts):
    closed = {time: verdict.cause for time, verdict in verdicts.items() if not verdict.safe}
    assert max(closed) < 1.05 < max(verdicts), closed


def with_motion(frames, motion):
    return [replace(frame, motion=motion) for frame in frames]


@pytest.mark.parametrize("name", BROKEN)
def test_each_fault_closes_it_for_good(play, clip, name):
    images, rate, start = clip
    assert_closes(play(stream(broken(images, name, start), rate)), BROKEN[name][1])


@pytest.mark.parametrize("name", ["frozen under a clock", "lower half frozen", "upper half frozen"])
def test_a_freeze_outlasts_the_key_frames_of_h264(monitor_alone, clip, encode, name):
    images, rate, start = clip
    played = watch(monitor_alone, encode(broken(images, name, start), rate, crf=28))
    assert_closes({scored.frame.stamp: verdict for scored, verdict in played}, {"frozen"})


@pytest.mark.parametrize("length", [1, 2, 4, LONGEST_LOOP])
def test_exact_repeats_close_it_quickly(play, kitti_tracks, length):
    frames = stream(kitti_tracks[:16] + kitti_tracks[16 - length : 16] * (16 // length))
    verdicts = play(frames)
    assert_closes(verdicts, {"frozen"}, within=0.5)
    assert verdicts[3.1][:3] == ("stale", False, "the camera repeats its frames")


@pytest.mark.parametrize("name", ["frozen under a clock", "lower half frozen", "99% frozen"])
def test_a_raw_freeze_needs_no_motion_before_it(play, kitti, name):
    quiet = [noisy(kitti[0], 2, index) for index in range(35)]
    assert_closes(play(stream(broken(quiet, name, 16))), {"frozen"})
    assert not any(verdict.safe for verdict in play(stream(broken(quiet, name, 1))).values())


def test_a_new_picture_now_and_then_is_still_a_freeze(play, kitti_tracks):
    slides = [noisy(kitti_tracks[15 + i // 20 * 20], 2, i) for i in range(1, 60)]
    assert_closes(play(stream(kitti_tracks[:16] + slides)), {"frozen"})


@pytest.mark.parametrize("share", [2, 3])
def test_a_second_publisher_does_not_hide_a_frozen_one(play, kitti_tracks, share):
    first, second = kitti_tracks[15], [image[:, ::-1] for image in kitti_tracks[30:]]
    mixed = [second[i] if i % share else first for i in range(30)]
    assert_closes(play(stream(kitti_tracks[:16] + mixed)), {"frozen"})


@pytest.mark.parametrize("name", ["frozen with noise", "lower half frozen"])
def test_it_opens_again_after_a_freeze(play, clip, name):
    images, rate, start = clip
    end = start + int(1.2 * rate)
    verdicts = [*play(stream(broken(images[:end], name, start) + images[end:], rate)).values()]
    assert (verdicts[end].safe, verdicts[end + int(1.5 * rate)].safe) == (False, True)


def test_a_camera_may_come_back_while_the_vehicle_stands(play, kitti_tracks):
    frozen = broken(kitti_tracks[:30], "frozen with noise", 16)
    verdicts = play(stream(frozen + [noisy(kitti_tracks[60], 2, i) for i in range(45)]))
    assert (verdicts[2.9].safe, verdicts[7.4].safe) == (False, True)


def test_packet_loss_counts_until_a_whole_key_frame(play, data):
    verdicts = [*play(open_source(data / "reports/packet_loss.ts")).values()]
    assert {(verdict.safe, verdict.fault) for verdict in verdicts[-7:]} == {(False, "corrupt")}


def test_odometry_settles_what_the_picture_cannot(play, kitti_tracks):
    still = stream(noisy(kitti_tracks[0], 2, index) for index in range(35))
    assert_stays_open(play(still))
    assert_closes(play(still[:16] + with_motion(still[16:], DRIVING)), {"frozen"})
    halted = stream(broken(kitti_tracks[:35], "frozen with noise", 16))
    assert_stays_open(play(halted[:17] + with_motion(halted[17:], STANDING)))
    # The vehicle stops because the gate closed, and the camera is no better for it.
    stopped = with_motion(halted[:25], DRIVING) + with_motion(halted[25:], STANDING)
    assert_closes(play(stopped), {"frozen"})


def test_allow_repeats_turns_every_freeze_check_off(play, kitti_tracks):
    for name in ("frozen with noise", "99% frozen", "a stuck buffer in turn"):
        frames = with_motion(stream(broken(kitti_tracks[:30], name, 12)), DRIVING)
        assert_stays_open(play(frames, allow_repeats=True))
    assert_stays_open(play(stream([kitti_tracks[0]] * 20), allow_repeats=True))


def test_a_drive_stays_open(play, clip, encode):
    images, rate, _ = clip
    assert_stays_open(play(with_motion(stream(images, rate), DRIVING)))
    # The encoder's first few frames are coarse enough to be flagged.
    assert all(v.safe for time, v in play(encode(images, rate, crf=28)).items() if time >= 2)


@pytest.mark.parametrize(("rate", "seconds"), [(10, 2), (20, 1)])
def test_a_vehicle_that_brakes_and_waits_stays_open(play, kitti, encode, rate, seconds):
    images = [*braking(kitti[0], rate, seconds, waiting=2)]
    assert_stays_open(play(stream(images, rate)))
    for crf in (30, 23):
        assert_stays_open(play(frames := encode(images, rate, crf)))
    assert_stays_open(play(replace(frame, predicted=False) for frame in frames))


def test_a_real_camera_that_stands_still_is_not_frozen(monitor_alone, data, encode):
    images = [*open_source(data / "cameras/standing_still").images()]
    for frames in (stream(images, 20), encode(images, 20)):
        played = [*watch(monitor_alone, frames)]
        assert not any(scored.repeated for scored, _ in played)
        assert played[-1][1].safe


@pytest.mark.parametrize(("width", "speed"), [(0.2, 0.3), (1.2, 0.8)], ids=["person", "bus"])
def test_a_fixed_camera_stays_open_as_things_pass_or_halt(play, kitti, bdd, encode, width, speed):
    scene = cv2.resize(bdd[1], (640, 360))
    thing, images = cv2.resize(kitti[0], (int(640 * width), 220)), []
    for index in range(50):
        shift = np.float32([[1, 0, 64 * speed * (min(index, 38) - 8) - 640 * width], [0, 1, 100]])
        moved = cv2.warpAffine(thing, shift, (640, 360), scene.copy(), 0, cv2.BORDER_TRANSPARENT)
        images.append(noisy(moved, 1.5, index))
    for frames in (stream(images), encode(images, 10)):
        assert "frozen" not in {verdict.fault for verdict in play(frames).values()}


def test_one_odd_frame_and_doubled_frames_leave_it_open(play, kitti_tracks):
    images = kitti_tracks[:50]
    images[15], images[25], images[35] = images[15] * 0, images[24], images[31]
    assert_stays_open(play(stream(images)))
    assert_stays_open(play(stream([image for image in kitti_tracks[:25] for _ in "123"], 30)))


def test_a_looping_bag_stays_open_even_if_it_starts_at_rest(play, kitti, kitti_tracks):
    assert_stays_open(play(stream(kitti * 3)))
    bag = [noisy(kitti_tracks[0], 2, index) for index in range(12)] + kitti_tracks[:12]
    stamped = [
        replace(frame, header=(10**18 + index % len(bag) * 10**8, ""))
        for index, frame in enumerate(stream(bag * 2))
    ]
    assert_stays_open(play(stamped))


@pytest.mark.parametrize("operator", ["fog", "low_light", "lens_blur", "dirt"])
def test_a_sudden_degradation_is_not_called_a_freeze(play, clip, operator):
    images, rate, start = clip
    after = (degrade(i, operator, 4, np.random.default_rng(0)) for i in images[start : start + 14])
    frames = stream(images[:start] + [noisy(i, 1, n) for n, i in enumerate(after)], rate)
    faults = {verdict.fault for verdict in play(frames).values()}
    assert faults & {"degraded", "soiled", "blank"}
    assert "frozen" not in faults
