import shutil
from contextlib import closing

import cv2
import numpy as np
import PIL.Image
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from degman_core.config import SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.messages.bags import BagWriter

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


def test_names_that_are_times_sort_as_numbers(tmp_path):
    names = ["9.5.png", "10.05.png", "10.1.png"]
    for name in names:
        save(tmp_path / name, GREY)
    assert [frame.name for frame in open_source(tmp_path)] == names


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


def test_kitti_has_its_own_times_from_any_level(data):
    camera = next(data.glob("kitti/*/*/image_02"))
    for path in (data / "kitti", camera.parent, camera, camera / "data"):
        source = open_source(path)
        assert source.count == 12
        assert next(iter(source)).stamp == pytest.approx(1317042272.345809, abs=1e-5)
        assert source.camera_info["k"][0] == pytest.approx(721.5377)


def test_a_missing_kitti_picture_does_not_shift_the_times(data, tmp_path):
    camera = next(data.glob("kitti/*/*/image_02"))
    (tmp_path / "data").mkdir()
    shutil.copyfile(camera / "timestamps.txt", tmp_path / "timestamps.txt")
    shutil.copyfile(camera / "data/0000000002.png", tmp_path / "data/0000000002.png")
    assert [frame.stamp for frame in open_source(tmp_path)] == pytest.approx(
        [1317042272.552436], abs=1e-5
    )


def test_a_video_has_its_own_times(data):
    stamps = [frame.stamp for frame in open_source(data / "video/highway.mp4") if not frame.error]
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


def test_ros2_bags_use_record_time_and_survive_a_damaged_message(tmp_path):
    with closing(BagWriter(tmp_path / "mcap")) as bag:
        message = bag.messages.image(bag.messages.header(0), GREY)
        bag.add("/cam", 5_000_000_000, message)
    types = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(tmp_path / "sqlite", version=8) as writer:
        connection = writer.add_connection("/cam", message.__msgtype__, typestore=types)
        serialised = bytes(types.serialize_cdr(message, message.__msgtype__))
        writer.write(connection, 4_000_000_000, serialised[:30])
        writer.write(connection, 5_000_000_000, serialised)
    for path in (
        tmp_path / "mcap",
        tmp_path / "sqlite",
        *tmp_path.glob("*/*.mcap"),
        *tmp_path.glob("*/*.db3"),
    ):
        *damaged, frame = open_source(path)
        assert frame.stamp == 5
        np.testing.assert_array_equal(frame.image, GREY)
        assert ["damaged" in other.error for other in damaged] == [True] * ("sqlite" in path.name)
