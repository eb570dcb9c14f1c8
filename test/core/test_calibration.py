import numpy as np
import pytest

from degman_core import Calibration, DegmanError, Pipeline
from degman_core.frames import open_source
from degman_core.perception.calibration import Sample


def samples(rng, count):
    embeddings = rng.normal(0, 0.1, (count, 64)) + np.eye(64)[0]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return [Sample(rng.integers(256, size=(12, 16)), embedding, False) for embedding in embeddings]


def test_two_hundred_frames_are_enough_for_one_percent(monitor_alone):
    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        calibration = Calibration.fit(monitor_alone.monitor, {"day": samples(rng, 200)}, 0.01)
        scores = [calibration.score(sample.embedding) for sample in samples(rng, 300)]
        rates.append(np.mean([s_deg > threshold for s_deg, threshold in scores]))
    assert 0.002 < np.mean(rates) < 0.015


def test_day_and_night_become_nominal_while_real_fog_is_still_flagged(pipeline, data, bdd):
    night = list(open_source(data / "bdd/images/night").images())
    day = open_source(data / "bdd/images/train").images()
    crops = [
        frame[top : top + 648, left : left + 1152]
        for frame in night[::2]
        for top, left in ((0, 0), (72, 128))
    ]
    pipeline.calibrate({"day": day, "night": [*night[::2], *crops]}, false_alarm_rate=0.05)

    def flagged(frames):
        return np.mean([pipeline(frame).level != "nominal" for frame in frames])

    assert flagged(bdd) <= 0.1
    assert flagged(night[1::2]) <= 0.15
    assert flagged(open_source(data / "dawn_fog/images/train").images()) >= 0.6


def test_unfit_footage_gets_a_clear_message(monitor_alone, kitti):
    pipeline, rng = monitor_alone.for_camera(), np.random.default_rng(0)
    still = [kitti[0] ^ rng.integers(2, size=kitti[0].shape, dtype=np.uint8) for _ in range(20)]
    for frames, rate, message in (
        (kitti, 0.01, "12 usable frames are too few.*at least 99"),
        (still, 0.05, "nearly identical"),
        ([frame * 0 for frame in kitti], 0.1, "show no scene"),
        (kitti, 1, "between 0 and 1"),
    ):
        with pytest.raises(DegmanError, match=message):
            pipeline.calibrate(frames, rate)
    assert pipeline.calibration == monitor_alone.calibration


def test_a_file_loads_as_people_save_it_and_only_for_its_own_monitor(
    monitor_alone, yolo11n, highway, tmp_path
):
    path = tmp_path / "front camera.yaml"
    calibration = monitor_alone.for_camera().calibrate(highway[::8], 0.05)
    calibration.save(path)
    text = path.read_text()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(f"# Köln\n{text}".replace("\n", "\r\n").encode(encoding))
        assert Pipeline.load(None, calibration=path).calibration == calibration
    with pytest.raises(DegmanError, match="another monitor"):
        Pipeline.load(yolo11n, calibration=path)
    for damaged in (text[: len(text) // 2], "", text.replace("threshold: ", "threshold: -")):
        path.write_text(damaged)
        with pytest.raises(DegmanError, match="front camera"):
            Calibration.load(path)
