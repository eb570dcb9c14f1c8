import numpy as np
import pytest

from degman_core.camera.lag import LagTracker

TIMES = np.arange(300) / 10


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
