import numpy as np
import pytest

from degman_core import Pipeline
from degman_core.degradations import degrade
from degman_core.evaluation.datasets import load_dataset
from degman_core.frames import open_source
from degman_core.frames.files import read_image


@pytest.mark.parametrize("name", ["yolo11n", "yolov8n"])
def test_any_detector_finds_more_in_real_weather(request, configured, data, name):
    auto = Pipeline.load(request.getfixturevalue(name))
    dataset, hits = load_dataset(data / "dawn", "train", None), np.zeros(2)
    pipelines = configured(auto, enhance="off"), auto
    for example in dataset.examples[::3]:
        image = read_image(example.path)
        truth = dataset.truth(example, image.shape[1::-1], auto.engine.spec.names)
        hits += [truth.found_in(run(image).detections, 0.5).sum() for run in pipelines]
    assert hits[1] > 1.03 * hits[0]


def test_real_low_light_is_left_alone(loaded, data):
    results = [*map(loaded, open_source(data / "exdark/images/train").images())]
    assert sum(result.level != "nominal" for result in results) > 10
    assert sum(result.enhanced for result in results) <= 1


@pytest.mark.parametrize("operator", ["sensor_noise", "veil"])
def test_repair_wins_back_boxes_and_never_touches_the_score(
    loaded, configured, assets, kitti, operator
):
    on, off = (configured(loaded, enhance=mode) for mode in ("on", "off"))
    kept = {True: 0, False: 0}
    for frame in kitti[::3]:
        clean = loaded(frame)
        assert not clean.enhanced
        spoilt = degrade(frame, operator, 5, np.random.default_rng(0))
        auto, repaired, plain = loaded(spoilt), on(spoilt), off(spoilt)
        assert (auto.enhanced, repaired.enhanced, plain.enhanced) == (True, True, False)
        np.testing.assert_allclose(repaired.embedding, plain.embedding, atol=1e-4)
        assert auto.retention == pytest.approx(plain.retention, abs=1e-4)
        assert auto.s_deg == pytest.approx(plain.s_deg, abs=1e-4)
        assert auto.level == repaired.level == plain.level != "nominal"
        for result in (auto, plain):
            kept[result.enhanced] += clean.detections.found_in(result.detections, 0.5).sum()
    assert kept[True] > kept[False]
