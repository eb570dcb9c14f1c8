from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.engine.results import Boxes
from ultralytics.trackers import BYTETracker
from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

from degman_core import Detections
from degman_core.camera.tracks import Tracker
from degman_core.results import overlaps
from degman_core.watch import watch
from footage import stream


def boxes(*lefts, top=100, confidence=0.8, class_id=0):
    xyxy = np.float32([[left, top, left + 40, top + 80] for left in lefts]).reshape(-1, 4)
    columns = (np.broadcast_to(value, len(lefts)) for value in (np.float32(confidence), class_id))
    return Detections(xyxy, *columns)


def kept(truth, tracked):
    """The share of true boxes that carry their object's commonest id."""
    carried = defaultdict(Counter)
    for frame, name, *box in truth[:, :6]:
        xyxy, ids = tracked[int(frame)]
        if len(ids) and (overlap := overlaps(np.array(box), xyxy)).max() >= 0.3:
            carried[name][ids[overlap.argmax()]] += 1
    return sum(max(ids.values()) for ids in carried.values()) / len(truth)


def byte_track(detections):
    settings = IterableSimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml"))
    tracker = BYTETracker(settings)
    for found in detections:
        columns = np.column_stack([found.xyxy, found.confidence, found.class_id])
        rows = tracker.update(Boxes(columns, (375, 1242))).reshape(-1, 8)
        yield found.xyxy[rows[:, 7].astype(int)], rows[:, 4]


@pytest.mark.parametrize(("blinded", "lead"), [(0, 0), (3, 0.08)])
def test_identities_last_longer_than_those_of_bytetrack(loaded, data, kitti_tracks, blinded, lead):
    truth = np.loadtxt(data / "kitti_tracks/tracks.csv", delimiter=",", skiprows=1)
    images = [image * (index % 15 < 15 - blinded) for index, image in enumerate(kitti_tracks)]
    found = [scored.result.detections for scored, _ in watch(loaded, stream(images))]
    ours = kept(truth, [(each.xyxy, each.track_id) for each in found])
    assert ours >= kept(truth, [*byte_track(found)]) + lead > 0.3


def test_tracks_change_no_box_and_can_be_turned_off(loaded, configured, kitti):
    frames, off = stream(kitti[:4]), configured(loaded, track=False)
    for (tracked, _), (plain, _) in zip(watch(loaded, frames), watch(off, frames), strict=True):
        found, same = tracked.result.detections, plain.result.detections
        np.testing.assert_allclose(found.xyxy, same.xyxy, atol=0.05)
        assert len({*found.track_id}) == len(found) > 0
        assert same.track_id is None


@pytest.mark.parametrize(("clear", "same"), [(False, True), (True, False)])
def test_a_lost_track_ages_only_in_clear_frames(clear, same):
    tracker = Tracker()
    (first,) = tracker.update(0, 0, boxes(100), True)
    for index in range(1, 50):
        tracker.update(index / 10, index / 10, boxes(), clear)
    assert (tracker.update(5, 5, boxes(100), True)[0] == first) == same


@pytest.mark.parametrize("rate", [5, 30])
def test_time_comes_from_stamps_so_people_cross_during_dropped_frames(rate):
    tracker, times = Tracker(), np.arange(0, 2, 1 / rate)
    for index, time in enumerate(times[(times < 0.7) | (times > 1.3)]):
        found = boxes(100 + 100 * time, 300 - 100 * time)
        assert tracker.update(1e9 + time, index / 100, found, True).tolist() == [1, 2]


def test_a_second_box_of_another_class_does_not_split_the_identity():
    tracker, kinds = Tracker(), [[2]] * 4 + [[2, 7], [7], [7, 2], [2], [2, 7], [7]]
    for index, ids in enumerate(kinds):
        found = boxes(
            *[100 + 5 * index] * len(ids), confidence=[0.6, 0.4][: len(ids)], class_id=ids
        )
        assert tracker.update(index / 10, index / 10, found, True)[0] == 1


def test_a_crowd_that_walks_side_by_side_keeps_its_identities():
    tracker, rng, seen = Tracker(), np.random.default_rng(0), set()
    for index in range(40):
        lefts = 30 * np.arange(20) + 6 * index + rng.normal(0, 1.5, 20)
        order = rng.permutation(20)[: 20 - 2 * (index > 3)]
        confidence = np.sort(rng.uniform(0.3, 0.9, len(order)))[::-1]
        ids = tracker.update(index / 10, 0, boxes(*lefts[order], confidence=confidence), True)
        seen |= {*zip(order, ids, strict=True)}
    assert len(seen) == 20


@given(st.lists(st.tuples(st.floats(-3, 3), st.lists(st.integers(0, 200)), st.booleans())))
def test_each_box_has_an_identity_of_its_own_whatever_the_stamps_do(frames):
    tracker = Tracker()
    for arrival, (stamp, lefts, clear) in enumerate(frames):
        ids = tracker.update(stamp, arrival, boxes(*lefts), clear)
        assert len({*ids[ids > 0]}) == len(lefts)
