import shutil

import cv2
import numpy as np
import PIL.Image
import pytest

from degman_core.config import SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames import open_source

GREY = np.full((6, 8, 3), 100, np.uint8)


def save(path, pixels):
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def test_a_folder_as_people_keep_it(tmp_path):
    save(tmp_path / "frame 10.PNG", GREY[..., 0])
    save(tmp_path / "frame 2.png", np.dstack([GREY, GREY[..., :1] * 2]))
    save(tmp_path / "frame 1.tif", GREY.astype(np.uint16) * 257)
    save(tmp_path / "кадр.bmp", GREY)
    for stray in ("notes.txt", "._frame 1.png", "Thumbs.db"):
        (tmp_path / stray).write_text("not a picture")
    frames = list(open_source(tmp_path))
    assert [frame.name for frame in frames] == [
        "frame 1.tif",
        "frame 2.png",
        "frame 10.PNG",
        "кадр.bmp",
    ]
    assert [frame.stamp for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3])
    for frame in frames:
        np.testing.assert_array_equal(frame.image, GREY)


@pytest.mark.parametrize(
    "stems",
    [
        ["9.5", "10.05", "10.1"],
        ["frame_1", "frame_1.05", "frame_1.5", "frame_2.0"],
        ["0.25_cam0", "0.5_cam0", "0.75_cam0"],
        ["take1.1", "take1.9", "take1.10", "take1.11"],
        ["2024.01.05", "2024.01.12", "2024.02.01"],
    ],
)
def test_names_sort_as_times_or_as_counters(stems, tmp_path):
    for stem in stems:
        save(tmp_path / f"{stem}.png", GREY)
    assert [frame.name for frame in open_source(tmp_path)] == [f"{stem}.png" for stem in stems]


def test_exif_rotation_is_applied(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(GREY).save(tmp_path / "phone.jpg", exif=exif)
    assert next(open_source(tmp_path / "phone.jpg").images()).shape == (8, 6, 3)


def test_a_corrupt_file_is_a_frame_with_an_error(tmp_path):
    (tmp_path / "1.png").write_bytes(b"")
    save(tmp_path / "2.png", GREY)
    broken, whole = open_source(tmp_path)
    assert broken.image is None
    assert "1.png" in broken.error
    assert whole.error is None


def test_bad_paths_name_the_cause(tmp_path):
    with pytest.raises(DegmanError, match="holds no images"):
        open_source(tmp_path)
    with pytest.raises(DegmanError, match="does not exist"):
        open_source(tmp_path / "missing")
    for name in ("a.bag", "a.mcap", "a.db3", "a.mp4", "a.txt"):
        (tmp_path / name).write_bytes(b"junk\n" * 500)
        with pytest.raises(DegmanError, match=name):
            open_source(tmp_path / name)


def test_kitti_has_its_own_times_from_any_level(kitti_folder):
    camera = next(kitti_folder.glob("*/*/image_02"))
    for path in (kitti_folder, camera.parent, camera, camera / "data"):
        source = open_source(path)
        assert source.count == 12
        assert next(iter(source)).stamp == pytest.approx(1317042272.345809, abs=1e-5)
        assert source.camera_info["k"][0] == pytest.approx(721.5, abs=0.1)


def test_a_missing_kitti_picture_does_not_shift_the_times(kitti_folder, tmp_path):
    camera = next(kitti_folder.glob("*/*/image_02"))
    (tmp_path / "data").mkdir()
    shutil.copyfile(camera / "timestamps.txt", tmp_path / "timestamps.txt")
    shutil.copyfile(camera / "data/0000000002.png", tmp_path / "data/0000000002.png")
    assert [frame.stamp for frame in open_source(tmp_path)] == pytest.approx(
        [1317042272.552], abs=1e-3
    )


def test_a_video_has_its_own_times(highway_video):
    stamps = [frame.stamp for frame in open_source(highway_video) if not frame.error]
    np.testing.assert_allclose(stamps, np.arange(221) / 25, atol=1e-6)


def test_a_cut_off_video_says_so(tmp_path):
    path = tmp_path / "cut.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for seed in range(60):
        writer.write(np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8))
    writer.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "of 60 frames" in list(open_source(path))[-1].error


def test_real_bags(data):
    (frame,) = open_source(data / "bags/aruco_images.bag")
    assert (frame.image.shape, frame.stamp) == (
        (960, 1280, 3),
        pytest.approx(1491682361.550891, abs=1e-5),
    )
    with pytest.raises(DegmanError, match=r"several camera topics.*hand_color.*hand_mono") as error:
        open_source(data / "bags/ctu_raw.bag")
    assert "depth" not in str(error.value)
    for bag, suffix in (("ctu_raw", ""), ("ctu_compressed", "/compressed")):
        topics = (f"/spot/camera/hand_color/image{suffix}", f"/spot/depth/frontleft/image{suffix}")
        (colour,), (depth,) = (
            open_source(data / f"bags/{bag}.bag", SourceSettings(topic=t)) for t in topics
        )
        assert colour.image.shape == (480, 640, 3)
        assert "depth" in depth.error


def write_camera(folder, count=3):
    folder.mkdir(parents=True)
    for index in range(count):
        save(folder / f"{index:06}.png", GREY)


@pytest.mark.parametrize("cameras", ["0123", "01"])
def test_kitti_odometry_has_its_own_times_from_any_level(cameras, tmp_path):
    sequence = tmp_path / "dataset/sequences/00"
    for camera in cameras:
        write_camera(sequence / f"image_{camera}")
    (sequence / "times.txt").write_text("0.000000e+00\r\n1.037359e-01\r\n2.073381e-01\r\n\r\n")
    for path in (sequence / "image_1", sequence, *sequence.parents[:3]):
        assert [frame.stamp for frame in open_source(path)] == [0, 0.1037359, 0.2073381]


def test_kitti_object_and_tracking_sets(tmp_path):
    write_camera(tmp_path / "object/training/image_2")
    write_camera(tmp_path / "object/training/image_3", 2)
    write_camera(tmp_path / "tracking/training/image_02/0000", 4)
    assert [open_source(tmp_path / name).count for name in ("object", "tracking")] == [3, 4]
    assert open_source(tmp_path / "object", SourceSettings(topic="image_3")).count == 2
    write_camera(tmp_path / "tracking/training/image_02/0001")
    with pytest.raises(DegmanError, match=r"several KITTI drives.*0000.*0001"):
        open_source(tmp_path / "tracking")
