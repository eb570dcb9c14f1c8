import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.data.augment import LetterBox

from degman_core.frames.letterbox import Letterbox

sides = st.integers(40, 1500)


@given(sides, sides)
def test_pixels_equal_those_of_ultralytics(width, height):
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    box = Letterbox.fit((width, height), 640)
    np.testing.assert_array_equal(box.pad(box.resize(image)), LetterBox(auto=True)(image=image))


@given(st.integers(1, 16000), st.integers(1, 16000), st.booleans())
def test_boxes_map_back_and_stay_inside(width, height, stretch):
    box = (Letterbox.stretch if stretch else Letterbox.fit)((width, height), 640)
    assert box.padded[0] % 32 == box.padded[1] % 32 == 0
    corner, size = np.array(box.offset), np.array(box.content)
    boxes = np.array([[*(corner + size / 4), *(corner + size / 2)], [-50, -50, 900, 900]])
    expected = [[width / 4, height / 4, width / 2, height / 2], [0, 0, width, height]]
    np.testing.assert_allclose(box.to_frame(boxes), expected, atol=0.01)
