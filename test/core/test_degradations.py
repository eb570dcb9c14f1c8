import cv2
import numpy as np
import pytest

from degman_core.assets import street_picture
from degman_core.degradations import OPERATORS, degrade, fields
from degman_core.degradations.catalogue import PAPER_OPERATORS, compose, sample_composition
from degman_core.degradations.damage import damage
from degman_core.degradations.schedule import with_schedule
from degman_core.errors import DegmanError
from degman_core.frames import Frame, Source

PICTURE = street_picture()[300:800:2, :750:2].copy()


@pytest.mark.parametrize(
    ("name", "regime", "measure", "sign"),
    [
        ("mean_shift", "glare", np.mean, 1),
        ("mean_drop", "dark", np.mean, -1),
        ("linear_contrast", "fog", np.std, -1),
        ("contrast_boost", "distortion", np.std, 1),
    ],
)
def test_each_severity_goes_further_the_way_that_its_regime_says(name, regime, measure, sign):
    rng = np.random.default_rng(0)
    values = [measure(degrade(PICTURE, name, s, rng)) for s in np.arange(0, 6.1, 0.5)]
    assert (np.sign(np.diff(values)) == sign).all()
    assert OPERATORS[name].regime == regime


@pytest.mark.parametrize("name", ["dirt", "debris", "raindrops", "mud", "blockage"])
def test_a_mask_lies_where_the_picture_changed(name):
    image = fields.to_float(PICTURE)
    seen, soiled, _ = compose(image, [(OPERATORS[name], 3)], np.random.default_rng(2))
    change = cv2.resize(
        np.abs(seen - image).mean(2), soiled.shape[::-1], interpolation=cv2.INTER_AREA
    )
    assert change[soiled > 0.8].mean() > 2 * change[soiled < 0.2].mean()


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_are_seeded_and_grow_with_severity(name):
    before = PICTURE.copy()
    mild, severe, again = (degrade(PICTURE, name, s, np.random.default_rng(1)) for s in (1, 5, 5))
    assert (severe.shape, severe.dtype) == (PICTURE.shape, np.uint8)
    np.testing.assert_array_equal(severe, again)
    np.testing.assert_array_equal(PICTURE, before)
    assert damage(PICTURE, mild) < damage(PICTURE, severe) <= 1
    for severity in (0, 6):
        assert degrade(PICTURE[:33, :47], name, severity, np.random.default_rng(1)).shape == (
            33,
            47,
            3,
        )


def test_compositions_take_one_operator_a_group():
    rng, odds = np.random.default_rng(0), {operator.name: 1 for operator in PAPER_OPERATORS}
    compositions = [sample_composition(odds, (1, 1, 1, 1), None, rng) for _ in range(300)]
    assert {len(composition) for composition in compositions} == {1, 2, 3, 4}
    assert all(len({op.group for op, _ in steps}) == len(steps) for steps in compositions)
    assert {severity for steps in compositions for _, severity in steps} == {1, 2, 3, 4, 5}


def test_a_schedule_degrades_freezes_and_drops():
    frames = [Frame(100 + second, np.roll(PICTURE, second, 0)) for second in range(6)]
    source = Source(lambda: iter(frames), 6, 1.0)
    clean, foggy, after, frozen, last = with_schedule(
        source, ["fog:4@1-2", "freeze@3-4", "drop@4-5"]
    )
    assert damage(frames[0].image, clean.image) == damage(frames[2].image, after.image) == 0
    assert damage(frames[1].image, foggy.image) > 0.4
    assert (frozen.stamp, frozen.image is after.image, last.stamp) == (103, True, 105)
    for text in ("fog", "smog@1-2", "fog:9@1-2", "fog@2-1"):
        with pytest.raises(DegmanError, match=text.partition("@")[0]):
            with_schedule(source, [text])
