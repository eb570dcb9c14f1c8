import cv2
import numpy as np
import pytest

from degman_core import Calibration, DegmanError, Pipeline
from degman_core.degradations import degrade
from degman_core.frames import open_source
from degman_core.perception.fitting import Footage, describe, fit_condition


def small(frames):
    return [cv2.resize(frame, (640, 360)) for frame in frames]


def spoilt(frames, name, severity):
    return [degrade(f, name, severity, np.random.default_rng(n)) for n, f in enumerate(frames)]


def flagged(pipeline, frames):
    return np.mean([pipeline(frame).level != "nominal" for frame in frames])


@pytest.fixture(scope="module")
def day(data):
    return small(open_source(data / "bdd/images/train").images())


@pytest.fixture(scope="module")
def fog(data):
    return [*open_source(data / "dawn_fog/images/train").images()]


def test_two_hundred_frames_are_enough_for_one_percent(monitor_alone, kitti):
    rng, rates, like = np.random.default_rng(0), [], monitor_alone.read(kitti[0]).condensed()
    default = monitor_alone.calibration.conditions[0].model_copy(update={"threshold": 1.9})

    def readings(count):
        embeddings = rng.normal(0, 0.06, (count, 64)) + default.prototype
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return [like._replace(embedding=e, thumbnail=rng.random(9) * 255) for e in embeddings]

    for _ in range(40):
        footage = Footage(monitor_alone.read)
        footage.readings = readings(200)
        condition = fit_condition("day", footage, default, monitor_alone.settings, 0.01)
        rates.append(np.mean([condition.ratio(reading) > 1 for reading in readings(300)]))
    assert 0.002 < np.mean(rates) < 0.015


def test_bad_frames_are_named_and_neither_they_nor_the_dark_cost_sensitivity(
    pipeline, day, fog, bdd
):
    (healthy,) = pipeline.calibrate(day, 0.02).conditions
    caught = flagged(pipeline, fog)
    assert caught >= 0.8
    assert flagged(pipeline, bdd) <= 0.06
    assert healthy.caught_from["fog"] <= 3
    assert f"fog {healthy.caught_from['fog']}" in describe(healthy)

    bad = spoilt(day[:5], "fog", 4) + spoilt(day[5:10], "lens_blur", 4)
    dark = spoilt(day[:60], "darken", 5.7)
    first, _ = pipeline.calibrate({"day": day + bad, "dark": dark}, 0.02).conditions
    assert {*first.left_out} >= {str(100 + index) for index in range(10)}
    assert first.threshold == pytest.approx(healthy.threshold, rel=0.15)
    assert flagged(pipeline, fog) >= caught - 0.04
    # Those that have lost most of their detections stay flagged.
    usable = [f for f in spoilt(day[60:90], "darken", 5.7) if pipeline.read(f).retention >= 0.5]
    assert len(usable) >= 15
    assert flagged(pipeline, usable) <= 0.25


def test_fog_too_mild_to_be_flagged_does_not_stretch_the_threshold(monitor_alone, day, fog):
    default, settings = monitor_alone.calibration.conditions[0], monitor_alone.settings
    footage = Footage(monitor_alone.read).extend(day)
    healthy = fit_condition("day", footage, default, settings, 0.01)
    mild = [frame for frame in fog if default.ratio(monitor_alone.read(frame)) < 1.1]
    assert 4 <= len(mild) <= 11
    mixed = fit_condition("day", footage.extend(mild[::2]), default, settings, 0.01)
    assert mixed.threshold == pytest.approx(healthy.threshold, rel=0.12)


@pytest.mark.parametrize(
    ("folder", "reason"),
    [("dawn_fog/images/train", "fog"), ("soiling/images", "soiled")],
)
def test_really_bad_footage_is_refused_with_the_reason(pipeline, data, folder, reason):
    with pytest.raises(DegmanError, match=reason):
        pipeline.calibrate(open_source(data / folder).images(), 0.1)


@pytest.mark.parametrize(
    "folder", ["cameras/flat_tone", "cameras/corridor", "cameras/thermal", "bdd/images/night"]
)
def test_a_camera_that_is_only_unusual_calibrates(pipeline, data, folder):
    frames = [*open_source(data / folder).images()]
    pipeline.calibrate(frames, 0.1)
    assert flagged(pipeline, frames) <= 0.2


def test_no_calibration_excuses_dirt_or_the_loss_of_most_detections(pipeline, kitti):
    default = pipeline.calibration
    lax = default.conditions[0].model_copy(update={"threshold": 1.99})
    pipeline.calibration = default.model_copy(update={"conditions": (lax,)})
    assert flagged(pipeline, spoilt(kitti[:3], "jpeg", 3)) == 0
    for name, severity in (("dirt", 4), ("gaussian_blur", 6), ("white_noise", 6)):
        assert flagged(pipeline, spoilt(kitti[:3], name, severity)) == 1, name


def test_unfit_footage_gets_a_clear_message(monitor_alone, configured, kitti):
    pipeline, rng = configured(monitor_alone), np.random.default_rng(0)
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
    monitor_alone, configured, highway, tmp_path
):
    path = tmp_path / "front camera.yaml"
    calibration = configured(monitor_alone).calibrate(highway[::8], 0.05)
    calibration.save(path)
    text = path.read_text()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(f"# Köln\n{text}".replace("\n", "\r\n").encode(encoding))
        assert configured(monitor_alone, calibration=path).calibration == calibration
    path.write_text(text.replace(calibration.monitor, "0123abc"))
    with pytest.raises(DegmanError, match="another monitor"):
        Pipeline.load(None, calibration=path)
    for damaged in (text[: len(text) // 2], "", text.replace("threshold: ", "threshold: -")):
        path.write_text(damaged)
        with pytest.raises(DegmanError, match="front camera"):
            Calibration.load(path)
