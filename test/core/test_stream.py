import numpy as np
import pytest

from degman_core.camera.stream import LONGEST_LOOP, LagTracker, RepeatDetector

TIMES = np.arange(300) / 10


def repeats(order):
    detector = RepeatDetector()
    return [detector.is_repeat(np.full((720, 1280, 3), number, np.uint8)) for number in order]


@pytest.mark.parametrize("length", [1, 2, 4, LONGEST_LOOP])
def test_short_loops_are_repeats(length):
    found = repeats(list(range(length)) * 4)
    assert not any(found[:length])
    assert all(found[length:])


def test_a_looping_recording_and_a_still_scene_are_not():
    assert not any(repeats(list(range(12)) * 3))
    assert sum(repeats([*range(12), *range(10, 0, -1)])) == 1
    detector, rng = RepeatDetector(), np.random.default_rng(0)
    faint_noise = (100 + (rng.random((720, 1280, 3)) < 1e-3).astype(np.uint8) for _ in range(5))
    assert not any(detector.is_repeat(frame) for frame in faint_noise)


def lags(stamps, live=False):
    tracker = LagTracker()
    return np.array(
        [
            tracker.extra_lag(arrival, stamp, live)
            for arrival, stamp in zip(TIMES, stamps, strict=True)
        ]
    )


@pytest.mark.parametrize(
    "stamps",
    [
        0 * TIMES,
        TIMES + 1e9,
        TIMES - 3600,
        1e9 + TIMES + np.random.default_rng(0).uniform(-0.12, 0.12, len(TIMES)),
        1e9 + np.arange(300) % 12 / 10,
        1e9 + (np.arange(300) + 30) % 70 / 10,
        1e9 + TIMES + 500 * (TIMES == 5),
        1e9 + TIMES * 1.5,
    ],
    ids=["zero", "ahead", "behind", "shuffled", "looping", "joined midway", "one wild", "fast"],
)
def test_healthy_stamps_are_not_late(stamps):
    assert lags(stamps).max() < 0.5


def test_a_step_in_lag_is_late_until_it_is_the_recent_lag():
    late = lags(1e9 + TIMES - 0.8 * (TIMES >= 5)) > 0.5
    assert (late[:50].any(), late[50:150].all(), late[155:].any()) == (False, True, False)


@pytest.mark.parametrize("step", [0.85, 2.03, 30, 3600])
def test_a_live_stream_that_steps_back_is_late_however_far(step):
    assert (lags(1e9 + TIMES - step * (TIMES >= 2), live=True)[20:110] > 0.5).all()


def test_a_recording_with_recent_stamps_still_loops():
    assert lags(1e9 + np.arange(300) % 40 / 10, live=True).max() < 0.5


def test_a_growing_backlog_is_late():
    assert (lags(1e9 + TIMES * 0.8)[30:] > 0.5).all()
