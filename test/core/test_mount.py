"""`rotate`, `mask`, `classes` and `imgsz`."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from degman_core import DegmanError, Detections, Pipeline
from degman_core.errors import FrameError
from degman_core.perception.mask_proposal import StillParts
from degman_core.perception.mount import Mount
from footage import noisy

TURNS = [0, 90, 180, 270]


def lower_part(frame, share):
    mask = np.full(frame.shape[:2], 255, np.uint8)
    mask[round(len(mask) * (1 - share)) :] = 0
    return mask


def saved(path, picture):
    path.write_bytes(cv2.imencode(path.suffix, picture)[1])
    return path


@st.composite
def rectangles(draw, width, height):
    left, top = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    return left, top, draw(st.integers(left + 1, width)), draw(st.integers(top + 1, height))


def painted(box, width, height):
    picture = np.zeros((height, width), bool)
    picture[box[1] : box[3], box[0] : box[2]] = True
    return picture


@given(st.sampled_from(TURNS), st.integers(4, 40), st.integers(4, 40), st.integers(1, 3), st.data())
def test_boxes_and_maps_return_to_the_frame_as_it_arrived(
    tmp_path_factory, rotate, width, height, scale, data
):
    box = data.draw(rectangles(width, height))
    inside = painted(box, width, height)
    hidden = painted(data.draw(rectangles(width - 1, height - 1)), width, height)
    picture = np.kron(~hidden * 255, np.ones((scale, scale))).astype(np.uint8)
    path = saved(tmp_path_factory.getbasetemp() / "mask.png", picture)
    mount, upright = Mount(rotate, str(path)), np.rot90(inside, -rotate // 90)
    left, top, across, down = cv2.boundingRect(upright.astype(np.uint8))
    xyxy = np.float32([[left, top, left + across, top + down]])
    found = mount.restore_boxes(Detections(xyxy, np.ones(1), np.zeros(1, int)), upright.shape[::-1])
    assert found.xyxy.tolist() == [[*box]] * int(hidden[inside].mean() <= 0.5)
    assert (mount.restore_map(upright) == inside).all()
    assert (mount.restore_map(mount.visible(upright.shape[::-1])) == ~hidden).all()


@pytest.mark.parametrize("rotate", TURNS[1:])
def test_a_turned_camera_gives_the_upright_result(loaded, configured, kitti, tmp_path, rotate):
    mask, quarters = lower_part(kitti[0], 0.2), rotate // 90
    upright = configured(loaded, mask=saved(tmp_path / "up.png", mask))(kitti[0])
    path = saved(tmp_path / "turned.png", np.rot90(mask, quarters))
    turned = configured(loaded, rotate=rotate, mask=path)(np.rot90(kitti[0], quarters))
    assert turned.s_deg == pytest.approx(upright.s_deg, abs=1e-4)
    np.testing.assert_allclose(turned.soiling, np.rot90(upright.soiling, quarters), atol=1e-3)
    assert len(turned.detections) == len(upright.detections) > 0
    for ours, theirs in zip(turned.detections.xyxy, upright.detections.xyxy, strict=True):
        expected = np.rot90(painted(theirs.round().astype(int), *mask.shape[::-1]), quarters)
        left, top, across, down = cv2.boundingRect(expected.astype(np.uint8))
        assert ours == pytest.approx([left, top, left + across, top + down], abs=0.6)


def test_the_monitor_ignores_what_the_mask_hides(loaded, configured, highway, tmp_path):
    mask, covered = lower_part(highway[0], 0.4), highway[0].copy()
    covered[-200:] = (20, 40, 70)
    masked = configured(loaded, mask=saved(tmp_path / "mask.png", mask))
    clean, dirty = masked(highway[0]), masked(covered)
    assert (clean.level, dirty.level) == ("nominal", "nominal")
    assert dirty.s_deg == pytest.approx(clean.s_deg, abs=1e-4)
    assert not dirty.soiling[-7:].any()
    assert masked(highway[0] * (mask == 0)[..., None]).level == "unsafe"


def test_a_mask_drops_the_bonnets_that_pass_for_cars(loaded, configured, bdd, assets, tmp_path):
    def bonnets(pipeline):
        found = np.concatenate([pipeline(frame).detections.xyxy for frame in bdd[:30]])
        return ((found[:, 2] - found[:, 0] > 900) & (found[:, 1] > 500)).sum()

    masked = configured(loaded, mask=saved(tmp_path / "mask.png", lower_part(bdd[0], 0.25)))
    assert bonnets(loaded) > bonnets(masked) == 0


def test_a_mask_may_be_saved_in_any_way(loaded, configured, highway, tmp_path):
    mask = lower_part(highway[0], 0.25)
    clear = np.dstack([0 * mask] * 3 + [255 - mask])
    pictures = {
        "grey.png": mask,
        "colour.jpg": np.dstack([mask, 0 * mask, 0 * mask]),
        "large.bmp": cv2.resize(mask, None, fx=2, fy=2),
        "small.png": cv2.resize(mask, (64, 36)),
        "deep.png": mask.astype(np.uint16) * 257,
        "labels.png": mask // 255,
        "on a clear layer.png": clear,
    }
    for name, picture in pictures.items():
        visible = Mount(0, str(saved(tmp_path / name, picture))).visible((64, 36))
        assert visible.all(1).tolist() == [True] * 27 + [False] * 9, name
    with pytest.raises(FrameError, match="not the shape"):
        configured(loaded, mask=tmp_path / "grey.png")(highway[0][:, :540])
    with pytest.raises(DegmanError, match="hides nearly all"):
        configured(loaded, mask=saved(tmp_path / "black.png", 0 * mask))


def test_classes_are_named_in_any_case(loaded, configured, kitti):
    found = loaded(kitti[0]).detections
    name = found.names[found.class_id[-1]]
    only = configured(loaded, classes=name.upper())(kitti[0]).detections
    np.testing.assert_allclose(
        only.xyxy, found.xyxy[found.class_id == found.class_id[-1]], atol=0.05
    )
    with pytest.raises(DegmanError, match="no class 'lorry'; it has: person, bicycle"):
        configured(loaded, classes=["car", "lorry"])


def test_imgsz_keeps_the_frames_pixels_and_binds_a_calibration(yolo11n, loaded, kitti):
    larger = Pipeline.load(yolo11n, imgsz=960, backend="torch")
    usual, result = loaded(kitti[0]).detections, larger(kitti[0])
    assert usual.select(usual.confidence > 0.5).found_in(result.detections, 0.7).all()
    assert (result.level, result.soiling.shape) == ("nominal", (18, 60))
    with pytest.raises(DegmanError, match="made at imgsz 640, and does not hold at 960"):
        larger.calibration = loaded.calibration.model_copy(update={"imgsz": 640})


def proposal(images):
    still = StillParts()
    for image in images:
        still.add(image)
    return still.propose()


@pytest.mark.parametrize("footage", ["kitti_tracks", "highway"])
def test_the_proposed_mask_hides_the_bonnet_and_not_the_road(request, bdd, footage):
    images = [cv2.resize(image, (640, 360)) for image in request.getfixturevalue(footage)[::2]]
    assert proposal(images) is None
    assert proposal(noisy(images[0], 2, index) for index in range(12)) is None
    bonnet = cv2.ellipse(np.zeros((360, 640)), (320, 400), (400, 95), 0, 0, 360, 1, -1) > 0
    paint = cv2.resize(bdd[0][-40:], (640, 360)) // 2
    for index, image in enumerate(images):
        # It mirrors the scene, and the light changes.
        image[bonnet] = cv2.addWeighted(paint, 1 + 0.2 * np.sin(index), image[::-1], 0.1, 0)[bonnet]
    mask, preview = proposal(images)
    assert bonnet[mask == 0].mean() > 0.75
    # Where the bonnet is as dark as the road, it has no outline.
    assert (mask[bonnet] == 0).mean() > (0.75 if footage == "highway" else 0.4)
    assert (preview == images[0])[mask > 0].all()
