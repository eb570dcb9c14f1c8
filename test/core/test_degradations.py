import numpy as np
import pytest

from degman_core.assets import street_picture
from degman_core.degradations import OPERATORS, degrade
from degman_core.degradations.catalogue import PAPER_OPERATORS, sample_composition
from degman_core.degradations.damage import damage
from degman_core.degradations.schedule import with_schedule
from degman_core.errors import DegmanError
from degman_core.frames import Frame, Source

PICTURE = street_picture()[300:800:2, :750:2].copy()


def test_the_paper_has_24_operators_in_7_groups():
    assert (len(PAPER_OPERATORS), len({operator.group for operator in PAPER_OPERATORS})) == (24, 7)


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
