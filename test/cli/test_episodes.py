from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from degman_core import Fault, Gate, Level
from degman_core.camera.episodes import Cause, EpisodeFinder
from degman_core.camera.scoring import Scored
from degman_core.config import GateSettings
from degman_core.degradations.schedule import with_schedule
from degman_core.frames import Frame, Source
from degman_core.results import Detections, Result
from degman_core.watch import watch
from footage import broken, stream

GOOD = Result(Detections.empty(), 0.05, 0.2, Level.NOMINAL, "nominal", 1, False, False, np.zeros(1))
RESULTS = {
    "good": GOOD,
    "hovering": replace(GOOD, s_deg=0.19, retention=0.9),
    "noise": replace(GOOD, s_deg=0.6, level=Level.DEGRADED, regime="noise", retention=0.6),
    "soiled": replace(GOOD, level=Level.UNSAFE, regime="soiled", retention=0.2, soiled_share=0.6),
}


def replayed(kinds, rate=10):
    gate = Gate()
    for index, kind in enumerate(kinds):
        yield Scored(Frame(index / rate), RESULTS[kind]), gate.observe(index / rate, RESULTS[kind])


def episodes_of(pairs, rate=10, span=None):
    finder = EpisodeFinder(GateSettings(), Source(list, None, rate, span=span))
    return [episode for pair in pairs for episode in finder.add(*pair)] + finder.finish()


def times(episodes):
    return [time for episode in episodes for time in (episode.start, episode.end)]


def test_drops_freezes_and_blips_are_told_apart(monitor_alone, highway):
    clip = Source(stream(highway[:110]).__iter__, 110, 10)
    schedule = ["fog:5@0.2-0.3", "drop@2-3", "fog:5@5-5.1", "freeze@7-8.5"]
    found = episodes_of(watch(monitor_alone, with_schedule(clip, schedule)))
    assert [(str(e.cause), e.state) for e in found] == [("no frames", "stale"), ("frozen", "stale")]
    assert times(found) == pytest.approx([2, 3, 7, 8.5], abs=0.25)


@pytest.mark.parametrize("fault", ["frozen with noise", "a stuck buffer in turn"])
def test_a_freeze_that_is_not_exact_is_an_episode(fault, monitor_alone, kitti_tracks):
    (episode,) = episodes_of(watch(monitor_alone, stream(broken(kitti_tracks[:35], fault, 15))))
    assert episode.cause == Cause(Fault.FROZEN)
    assert times([episode]) == pytest.approx([1.5, 3.5], abs=0.65)


def test_late_frames_are_an_episode(monitor_alone, kitti_tracks):
    frames = [
        replace(frame, header=(round(1e9 * (100 + frame.stamp - 0.08 * max(index - 11, 0))), ""))
        for index, frame in enumerate(stream(kitti_tracks[:28]))
    ]
    (episode,) = episodes_of(watch(monitor_alone, frames))
    assert (str(episode.cause), episode.cause.for_workshop) == ("late frames", True)
    assert times([episode]) == pytest.approx([1.8, 2.8], abs=0.15)


@pytest.mark.parametrize("pattern", [["hovering"], ["hovering", *["good"] * 7]])
def test_a_gate_that_never_opens_is_an_episode(pattern):
    (episode,) = episodes_of(replayed((pattern * 100)[:97]))
    assert (episode.cause.fault, episode.state, episode.workshop_seconds) == (
        "unsettled",
        "degraded",
        0,
    )
    assert times([episode]) == pytest.approx([0, 9.7])


def test_hovering_behind_an_open_gate_is_none():
    assert episodes_of(replayed(["good"] * 12 + ["hovering"] * 50)) == []


def test_only_the_cameras_own_faults_are_for_the_workshop():
    (episode,) = episodes_of(replayed(["good"] * 12 + ["noise"] * 5 + ["soiled"] * 9))
    assert (str(episode.cause), episode.worst_frame, episode.peak_soiled_share) == (
        "soiled",
        17,
        0.6,
    )
    assert episode.workshop_seconds == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("pattern", "seconds"), [([1, 4] * 8, 0), ([30, 100], 3), ([4, 1] * 8, 3.2)]
)
def test_stray_frames_in_bad_weather_are_not_for_the_workshop(pattern, seconds):
    kinds = [
        kind for n, count in enumerate(pattern) for kind in [("soiled", "noise")[n % 2]] * count
    ]
    (episode,) = episodes_of(replayed(kinds))
    assert episode.workshop_seconds == pytest.approx(seconds)


def test_a_camera_that_starts_late_and_dies_early_is_timed_by_its_bag():
    pairs = [*replayed(["good"] * 70 + ["noise"] * 10 + ["good"] * 20)][50:]
    found = episodes_of(pairs, rate=50 / 60, span=(0, 60))
    assert [str(episode.cause) for episode in found] == ["no frames", "noise", "no frames"]
    assert times(found) == pytest.approx([0, 5, 7, 8, 10, 60])
    assert found[1].lost_seconds == pytest.approx(0.4)


def test_a_slow_camera_loses_no_more_time_than_there_is():
    (episode,) = episodes_of(replayed(["noise"] * 6, 1), rate=1)
    assert 2.5 < episode.lost_seconds < episode.end - episode.start == 5.5


@given(
    st.lists(st.sampled_from([*["good"] * 5, *RESULTS]), min_size=3, max_size=120),
    st.sampled_from([3, 10]),
)
def test_every_closure_after_the_start_lies_in_one_episode(kinds, rate):
    pairs = [*replayed(["good"] * 11 + kinds, rate)]
    episodes = episodes_of(pairs, rate)
    for index in range(11, len(pairs)):
        if pairs[index - 1][1].safe and not pairs[index][1].safe:
            assert sum(e.first_frame <= index <= e.last_frame for e in episodes) == 1
    for episode in episodes:
        assert not all(v.safe for _, v in pairs[episode.first_frame : episode.last_frame + 1])
        assert 0 < episode.lost_seconds < episode.end - episode.start
