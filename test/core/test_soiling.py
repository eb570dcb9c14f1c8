"""Dirt and water on the lens: in one frame, and over time."""

from itertools import islice

import cv2
import numpy as np
import pytest

from degman_core.degradations import degrade
from degman_core.evaluation.faults import impaired_frames
from degman_core.evaluation.soiling import soiling_report
from degman_core.frames import open_source
from degman_core.frames.files import read_image
from degman_core.perception.lost_slices import has_lost_slices
from degman_core.survival import survivors
from degman_core.watch import watch
from footage import stream


@pytest.fixture(params=["loaded", "monitor_alone"])
def each_monitor(request):
    return request.getfixturevalue(request.param)


def muddy(image, x, y, share):
    height, width = image.shape[:2]
    mask = np.zeros((height, width), np.float32)
    cv2.circle(
        mask, (int(x * width), int(y * height)), int((share * mask.size / np.pi) ** 0.5), 1, -1
    )
    mask = cv2.blur(mask, (width // 40, width // 40))
    return cv2.blendLinear(image, np.full_like(image, (20, 30, 45)), 1 - mask, mask)


def test_real_mud_is_flagged_and_mapped(each_monitor, data):
    source = open_source(data / "soiling/images")
    for frame in source:
        for path in (data / "soiling/masks").glob(f"{frame.name.rpartition('.')[0]}.*"):
            share, level = read_image(path).any(2).mean(), each_monitor(frame.image).level
            assert share < 0.1 or level != "nominal", frame.name
            assert share < 0.6 or level == "unsafe", frame.name
    assert float(soiling_report(each_monitor, source, data / "soiling/masks").split()[1]) > 0.62


def test_wet_glass_is_soiled_and_dry_glass_is_not(each_monitor, data):
    wet, dry = (
        [each_monitor(image).fault for image in open_source(data / "raindrops" / name).images()]
        for name in ("wet", "dry")
    )
    assert wet.count("soiled") >= 6
    assert {*dry} == {"none"}


@pytest.mark.parametrize(
    "folder",
    ["bdd/images/night", "cameras/fisheye", "cameras/camvid", "dawn_fog/images/train"],
)
def test_night_corners_and_fog_are_not_soiling(loaded, data, folder):
    faults = [loaded(image).fault for image in open_source(data / folder).images()]
    assert faults.count("soiled") <= (0.15 if "fog" in folder else 0) * len(faults)


def test_defocus_is_named_blur_and_a_film_soiling(monitor_alone, data):
    images = [*islice(open_source(data / "coco/images/train").images(), 24, 44)]
    rng = np.random.default_rng(0)
    blur, film = (
        [monitor_alone(degrade(image, name, 4, rng)).fault for image in images]
        for name in ("gaussian_blur", "film")
    )
    assert blur.count("soiled") <= 1
    assert film.count("soiled") >= 17


def test_the_map_says_where_and_dirt_on_the_sky_costs_less(each_monitor, highway):
    ahead, sky = (each_monitor(muddy(highway[0], 0.3, y, 0.08)) for y in (0.55, 0.15))
    rows, columns = np.nonzero(ahead.soiling > 0.5)
    middle = np.array([rows.mean(), columns.mean()]) / ahead.soiling.shape
    np.testing.assert_allclose(middle, (0.55, 0.3), atol=0.06)
    assert ahead.soiled_share == pytest.approx(0.1, abs=0.05)
    assert ahead.fault == "soiled"
    assert ahead.retention < sky.retention


def test_dirt_that_stays_needs_cleaning_and_a_wiper_does_not(monitor_alone, highway):
    def asks(images):
        return [scored.needs_cleaning for scored, _ in watch(monitor_alone, stream(images))]

    clean = highway[:180:2]
    small = asks([muddy(image, 0.6, 0.5, 0.025) for image in clean[:45]] + clean[45:])
    assert (small[3], small[44], small[-1]) == (False, True, False)
    wiped = [muddy(f, i % 12 / 4, 0.5, 0.2) if i % 12 < 5 else f for i, f in enumerate(clean[:50])]
    assert not any(asks(wiped))


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_road_camera_that_is_not_upright_is_flagged(loaded, data, kitti, highway, quarters):
    frames = [*kitti[::4], *highway[::50]]
    faults = [loaded(np.ascontiguousarray(np.rot90(frame, quarters))).fault for frame in frames]
    assert faults.count("rotated") >= (0.7 if quarters == 2 else 0.85) * len(frames)


def test_retention_behind_a_blob_is_about_what_survives(configured, loaded, data):
    pipeline, rng, pairs = configured(loaded, enhance="off"), np.random.default_rng(0), []
    for image in islice(open_source(data / "bdd/images/train").images(), 20):
        clean = pipeline(image).detections
        covered = pipeline(impaired_frames(image, clean, rng)["blob over 20%"])
        kept, count = survivors(clean, covered.detections)
        pairs += [(covered.retention, kept / count)] if count else []
    estimated, survived = np.mean(pairs, 0)
    assert estimated == pytest.approx(survived, abs=0.1)


def test_dashboards_and_reflections_are_neither_corrupt_nor_soiled(monitor_alone, data):
    for image in open_source(data / "bdd/images/train").images():
        assert monitor_alone(image[:, ::-1].copy()).fault not in ("corrupt", "soiled")


@pytest.mark.parametrize(("grey", "lost"), [(41, False), (79, True), (129, True)])
def test_a_flat_strip_is_a_lost_slice_unless_it_is_as_dark_as_a_dashboard(grey, lost):
    blocks = np.random.default_rng(0).uniform(0, 255, (40, 64))
    blocks[37] = grey
    assert has_lost_slices(blocks, np.ones(blocks.shape, bool)) == lost
