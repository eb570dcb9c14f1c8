"""The camera as the node drives it: results come late, frames are dropped, and time goes on."""

import numpy as np
import pytest

from degman_core import Detections, Level, Result
from degman_core.camera.camera import Camera
from degman_core.camera.lag import Stamps
from degman_core.camera.scoring import Scored
from degman_core.config import FrameSettings
from degman_core.frames import Frame

HEALTHY = Scored(
    Frame(0),
    Result(Detections.empty(), 0.1, 1, Level.NOMINAL, "nominal", 1, False, False, np.zeros(2)),
)


@pytest.fixture
def camera():
    """Open, with its last frame at 2 s."""
    camera = Camera(FrameSettings())
    for index in range(21):
        _, verdict = camera.count(camera.arrive(index / 10), HEALTHY)
    assert verdict.safe
    return camera


def test_inference_that_hangs_is_blamed(camera):
    arrival = camera.arrive(2.1)
    for index in range(22, 40):
        arrival = camera.arrive(index / 10, replaces=arrival)
    assert camera.verdict(2.6).fault == camera.verdict(4).fault == "inference"


@pytest.mark.parametrize("latency", [0.02, 0.3])
def test_a_dropout_and_a_slow_camera_are_not_blamed_on_inference(camera, latency):
    for now in (5, 6, 7):
        arrival = camera.arrive(now)
        verdicts = [camera.verdict(now + latency), camera.count(arrival, HEALTHY)[1]]
        verdicts.append(camera.verdict(now + 0.9))
        assert {(verdict.safe, verdict.fault) for verdict in verdicts} == {(False, "no_frames")}


def test_a_short_dropout_is_not_blamed_on_the_frame_that_ends_it(camera):
    camera.arrive(2.35)
    assert camera.verdict(2.55).fault == "no_frames"
    assert camera.verdict(2.75).fault == "inference"


def test_frames_that_fall_behind_close_it(camera):
    for index in range(21, 30):
        stamps = Stamps(1e9 + index / 10 - 0.8 * (index > 25), 1e9 + index / 10)
        _, verdict = camera.count(camera.arrive(index / 10, stamps), HEALTHY)
        assert verdict.fault == ("late" if index > 27 else "none")


def test_a_loop_is_seen_in_frames_that_are_dropped(camera):
    buffers = [np.full(1000, number, np.uint8) for number in range(3)]
    arrival, replayed = None, []
    for index in range(6):
        arrival = camera.arrive(2 + index / 30, data=buffers[index % 3], replaces=arrival)
        replayed.append(arrival.replayed)
    assert replayed == [False] * 3 + [True] * 3


@pytest.mark.parametrize(("rate", "expected"), [(0, 300), (10, 100), (7, 70), (30, 300)])
def test_detect_rate_holds_under_jitter(rate, expected):
    camera = Camera(FrameSettings(detect_rate=rate))
    times = np.arange(300) / 30 + np.random.default_rng(0).uniform(0, 0.004, 300)
    assert sum(camera.arrive(time).detect for time in times) == pytest.approx(expected, abs=1)


def test_detections_without_names_are_named_by_number():
    found = Detections(np.float32([[0, 0, 2, 2]]), np.float32([0.5]), np.array([7]))
    assert [*found] == [([0, 0, 2, 2], 0.5, 7, "7")]
