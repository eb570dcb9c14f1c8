import re

import cv2
import numpy as np
import pytest
import zstandard
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap_protobuf.writer import Writer as ProtobufWriter

from degman_core.config import SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.frames.bag_layout import bags_in
from degman_core.frames.h264 import FrameNumbers
from degman_core.frames.opening import list_cameras
from recordings import (
    COMPRESSED,
    FFMPEG,
    FOXGLOVE,
    IMAGE,
    PERIOD,
    START,
    Wire,
    compressed,
    counting,
    cut_inside,
    number_of,
    numbered,
    packets,
    png,
    raw_image,
    write_mcap,
    write_ros1,
    write_ros2,
)

DEPTH = np.full((64, 96), 900, np.uint16)


def numbers(source):
    return [None if frame.error else number_of(frame) for frame in source]


@pytest.mark.parametrize("kind", ["acme_msgs/msg/Wheel", "std_msgs/msg/Char", ""])
def test_other_topics_are_never_parsed(kind, tmp_path):
    others = [("/other", kind, START + index, b"\xff") for index in range(3)]
    assert numbers(open_source(write_mcap(tmp_path / "a.mcap", others + counting(0, 8)))) == [
        *range(8)
    ]


def test_frames_have_the_record_time_and_the_sensors_stamp(tmp_path):
    folder = write_ros2(tmp_path / "bag", counting(0, 2, lag=35_000_001))
    for path in (folder, *folder.glob("*.db3")):
        _, frame = open_source(path)
        assert frame.stamp == (START + PERIOD) / 1e9
        assert frame.header == (START + PERIOD - 35_000_001, "lens")
        np.testing.assert_array_equal(frame.image, numbered(1))


@pytest.mark.parametrize("metadata", [None, "", "relative_file_paths:\n  - drive_0.mcap\n", "{["])
@pytest.mark.parametrize("layout", [{}, {"chunk_size": 10**6}, {"use_chunking": False}])
def test_a_loss_of_power_loses_no_whole_frame(metadata, layout, tmp_path):
    write_mcap(tmp_path / "drive_0.mcap", counting(0, 4), **layout)
    cut_inside(write_mcap(tmp_path / "drive_1.mcap", counting(4, 10), **layout), 8)
    if metadata is not None:
        (tmp_path / "metadata.yaml").write_text(metadata)
    source = open_source(tmp_path)
    assert (numbers(source), source.count) == ([*range(8)], 8)
    assert "drive_1.mcap is cut short" in source.damage()


@pytest.mark.parametrize("compression", ["ZSTD", "LZ4"])
def test_a_compressed_chunk_that_is_cut_gives_its_first_frames(compression, tmp_path):
    path = write_mcap(tmp_path / "a.mcap", counting(0, 40), compression, 10**7)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    found = numbers(open_source(path))
    assert found == [*range(len(found))]
    assert 20 <= len(found) <= 30


@pytest.mark.parametrize("tail", [b"", bytes(5000), b"\x89MCAP0\r\n"])
def test_a_last_file_that_holds_nothing_is_reported(tail, tmp_path):
    write_mcap(tmp_path / "drive_0.mcap", counting(0, 4))
    (tmp_path / "drive_1.mcap").write_bytes(tail)
    source = open_source(tmp_path)
    assert numbers(source) == [0, 1, 2, 3]
    assert "drive_1.mcap" in source.damage()


@pytest.mark.parametrize("name", ["drive.bag", "drive.bag.active"])
@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_a_ros1_bag_without_its_index_is_read(name, compression, tmp_path):
    path = write_ros1(tmp_path / "x.bag", counting(0, 12, ros1=True), compression)
    path = path.rename(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 8])
    source = open_source(path)
    assert numbers(source) in ([*range(9)], [*range(10)])
    assert f"{name} is cut short" in source.damage()


def test_a_cut_database_is_read(tmp_path):
    (path,) = write_ros2(tmp_path / "bag", counting(0, 12)).glob("*.db3")
    cut_inside(path, 8)
    source = open_source(path.parent)
    # The page that lists a row may lie behind it.
    assert numbers(source)[:7] == [*range(7)]
    assert "cut short" in source.damage()


@settings(max_examples=40)
@given(st.sampled_from(["a.mcap", "a.bag"]), st.floats(0, 1), st.booleans())
def test_damage_anywhere_gives_frames_in_order_or_one_error(tmp_path_factory, name, place, cut):
    path, ros1 = tmp_path_factory.mktemp("damaged") / name, name == "a.bag"
    data = (write_ros1 if ros1 else write_mcap)(path, counting(0, 6, ros1=ros1)).read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at] + (b"" if cut else b"\xff" * 9 + data[at + 9 :]))
    intact = [n for n in range(6) if numbered(n).tobytes() in data[:at]]
    try:
        found = [number for number in numbers(open_source(path)) if number is not None]
    except DegmanError:
        found = []
    assert found[: len(intact)] == intact
    assert len(found) <= 6


def test_a_damaged_chunk_costs_only_its_own_frame(tmp_path):
    path = write_mcap(tmp_path / "a.mcap", counting(0, 6))
    row = numbered(2)[40].tobytes()
    path.write_bytes(path.read_bytes().replace(row, bytes(len(row))))
    source = open_source(path)
    assert numbers(source) == [0, 1, 3, 4, 5]
    assert "damaged part" in source.damage()


def test_metadata_joins_renamed_files_and_tells_of_missing_ones(tmp_path, caplog):
    for name, first in (("a.mcap", 0), ("b.mcap", 4), ("other.mcap", 20)):
        write_mcap(tmp_path / name, counting(first, first + 2))
    (tmp_path / "metadata.yaml").write_text(
        "relative_file_paths:\r\n- a.mcap\r\n- gone.mcap\r\n- 'b.mcap'\r\n"
    )
    source = open_source(tmp_path)
    assert (numbers(source), source.damage()) == ([0, 1, 4, 5], "gone.mcap is missing")
    assert "other.mcap" in caplog.text


@pytest.mark.parametrize(
    "pattern",
    [
        "drive_{0}.bag",
        "car_2024-05-01-10-00-{0:02}_{0}.bag",
        "{0}_drive_2025_05_01-10_00_{0:02}.mcap",
    ],
)
def test_split_bags_are_one_recording(pattern, tmp_path):
    ros1 = pattern.endswith(".bag")
    for part in range(11):
        messages = counting(2 * part, 2 * part + 2, ros1=ros1)
        (write_ros1 if ros1 else write_mcap)(tmp_path / pattern.format(part), messages)
    source = open_source(tmp_path)
    assert (numbers(source), source.damage()) == ([*range(22)], "")


@pytest.mark.parametrize("later", [0, 3600 * 10**9])
def test_numbered_bags_that_do_not_follow_each_other_stay_apart(later, tmp_path):
    write_ros1(tmp_path / "car_1.bag", counting(0, 4, ros1=True))
    cut_inside(
        write_ros1(tmp_path / "car_2.bag", counting(0, 4, ros1=True, start=START + later)), 3
    )
    assert [len(parts) for parts in bags_in(tmp_path)] == [1, 1]
    with pytest.raises(DegmanError, match=r"several bags.*car_1.bag, car_2.bag"):
        open_source(tmp_path)


def test_one_bad_message_costs_one_frame(tmp_path):
    messages = [(*rest, zstandard.compress(data)) for *rest, data in counting(0, 5)]
    messages[0] = (*messages[0][:3], messages[0][3][:40])
    messages[2] = (*messages[2][:3], counting(2, 3)[0][3][:30])
    assert numbers(open_source(write_ros2(tmp_path / "bag", messages))) == [None, 1, None, 3, 4]


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_compressed_bags_are_read(mode, tmp_path):
    assert numbers(open_source(write_ros2(tmp_path / "bag", counting(0, 3), mode))) == [0, 1, 2]


def test_a_lone_compressed_file_is_unpacked_once(tmp_path):
    messages = counting(0, 3) + counting(5, 8, topic="/rear")
    packed = tmp_path / "drive.mcap.zstd"
    packed.write_bytes(zstandard.compress(write_mcap(tmp_path / "x", messages).read_bytes()))
    cameras = list_cameras(packed, SourceSettings())
    packed.write_bytes(b"")
    assert [numbers(own(SourceSettings())) for own in cameras.values()] == [[0, 1, 2], [5, 6, 7]]


@pytest.mark.parametrize("ros1", [True, False])
def test_realsense_has_extra_bytes_and_depth_in_mono16(ros1, tmp_path):
    messages = counting(0, 4, topic="/device_0/sensor_1/Color_0/image/data", ros1=ros1)
    depth = raw_image(START, DEPTH, "mono16", ros1)
    messages.append(("/device_0/sensor_0/Depth_0/image/data", IMAGE, START, depth))
    longer = [(*rest, data + bytes(4)) for *rest, data in messages]
    path = write_ros1(tmp_path / "a.bag", longer) if ros1 else write_ros2(tmp_path / "a", longer)
    assert numbers(open_source(path)) == [0, 1, 2, 3]


@pytest.mark.parametrize("label", [None, "mono16; png compressed", "png"])
def test_depth_is_known_by_its_topic(label, tmp_path):
    depth = ["/camera/depth/image_rect_raw", "/aligned_depth_to_color/image", "/zed/depthMap"]
    cameras = ["/depthai/left/image", "/depth_camera/infra1/image", "/thermal/image_raw"]
    data = compressed(START, png(DEPTH), label) if label else raw_image(START, DEPTH, "mono16")
    messages = [(topic, COMPRESSED if label else IMAGE, START, data) for topic in depth + cameras]
    assert {*list_cameras(write_mcap(tmp_path / "a.mcap", messages), SourceSettings())} == {
        *cameras
    }


def test_a_silent_camera_is_listed_but_an_unused_transport_is_not(tmp_path):
    silent = ["/rear/image_raw", "/camera/image_raw/compressed", "/camera/depth/image_raw"]
    path = write_mcap(tmp_path / "a.mcap", counting(0, 2) + [(t, IMAGE, 0, None) for t in silent])
    assert [*list_cameras(path, SourceSettings(), silent=True)] == ["/camera/image_raw", silent[0]]
    assert numbers(open_source(path)) == [0, 1]


def test_an_unknown_message_encoding_is_named(tmp_path):
    messages = [("/cam", "foxglove.CompressedImage", START, b"{}")]
    with pytest.raises(DegmanError, match="'json', not cdr, ros1 or protobuf"):
        [*open_source(write_mcap(tmp_path / "a.mcap", messages, encoding="json"))]


def test_odometry_comes_with_the_frames_while_it_is_fresh(tmp_path):
    twist = Wire()
    for value in (3.0, 4.0, 0, 0, 0, -0.5):
        twist.number(int(np.float64(value).view(np.uint64)), 8)
    odometry = [("/robot/speed", "geometry_msgs/msg/Twist", START + PERIOD, bytes(twist))]
    path = write_mcap(tmp_path / "a.mcap", counting(0, 9) + odometry)
    motions = [frame.motion for frame in open_source(path, SourceSettings(odometry="speed"))]
    assert (motions[0], motions[2], motions[8]) == (None, (5, 0.5), None)
    with pytest.raises(DegmanError, match="no odometry topic /odom; it has: /robot/speed"):
        open_source(path, SourceSettings(odometry="/odom"))


def video_topic(path, datas, label="h264", kind=COMPRESSED):
    """None stands for a message that was lost."""
    times = [START + index * PERIOD for index in range(len(datas))]
    messages = [
        ("/video", kind, time, compressed(time, data, label, kind))
        for time, data in zip(times, datas, strict=True)
        if data is not None
    ]
    return open_source(write_mcap(path / "video.mcap", messages))


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize(
    ("codec", "label", "kind"),
    [
        ("libx264", "h264", COMPRESSED),
        ("libx265", "H265", COMPRESSED),
        ("libx264", "libx264;yuv420p;bgr8;bgr8", FFMPEG),
        ("libx265", "hevc_nvenc", FFMPEG),
        ("libx264", "h264", FOXGLOVE),
        ("libx265", "h265", FOXGLOVE),
    ],
)
def test_video_topics_give_every_frame(codec, label, kind, b_frames, tmp_path):
    source = video_topic(
        tmp_path, packets([*map(numbered, range(8))], codec, b_frames), label, kind
    )
    assert numbers(source) == [*range(8)]
    assert [frame.stamp for frame in source] == [(START + n * PERIOD) / 1e9 for n in range(8)]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_video_waits_for_a_key_frame(codec, tmp_path):
    source = video_topic(tmp_path, packets([*map(numbered, range(8))], codec)[2:], codec)
    assert numbers(source) == [None, None, 4, 5, 6, 7]
    assert [frame.awaited for frame in source] == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    ("codec", "cut"), [("libx264", False), ("libx265", False), ("libx264", True)]
)
def test_lost_video_counts_until_the_next_key_frame(codec, cut, tmp_path):
    datas = packets([*map(numbered, range(12))], codec, key_every=8)
    datas[5] = datas[5][: len(datas[5]) // 2] if cut else None
    found = numbers(video_topic(tmp_path, datas, codec))
    assert [number for number in found if number is not None] == [0, 1, 2, 3, 4, 8, 9, 10, 11]


@pytest.mark.parametrize("preset", [{}, {"preset": "fast", "more": ":cqm4=" + "20," * 15 + "9"}])
def test_a_lost_reference_shows_wherever_it_was(preset):
    datas = packets([*map(numbered, range(40))], b_frames=2, key_every=30, **preset)
    for lost in range(1, 37):
        numbers, rest = FrameNumbers(), datas[:lost] + datas[lost + 1 :]
        header = re.search(rb"\x00\x00\x01([\x01\x21\x41\x61\x65])", datas[lost])[1]
        harmless = header == b"\x01" or b"\0\0\1\x65" in datas[lost + 1]
        assert sum(map(numbers.show_a_loss, rest)) == (not harmless)


def test_a_loss_just_after_a_key_frame_is_not_mended_by_it(tmp_path):
    datas = packets([*map(numbered, range(16))], b_frames=2, key_every=8)
    datas[1] = None
    assert [n for n in numbers(video_topic(tmp_path, datas)) if n] == [*range(8, 16)]


def test_uneven_stamps_are_no_loss(tmp_path):
    times = [START + tenths * PERIOD for tenths in (0, 1, 2, 3, 4, 7, 8, 12)]
    datas = packets([*map(numbered, range(8))], key_every=30)
    messages = [
        ("/v", COMPRESSED, t, compressed(t, d, "h264")) for t, d in zip(times, datas, strict=True)
    ]
    assert numbers(open_source(write_mcap(tmp_path / "a.mcap", messages))) == [*range(8)]


def test_parameter_sets_may_come_in_a_message_of_their_own(tmp_path):
    first, *rest = packets([*map(numbered, range(4))])
    split = first.index(b"\0\0\1\x65")
    assert numbers(video_topic(tmp_path, [first[:split], first[split:], *rest])) == [0, 1, 2, 3]


def foxglove_type(name, **fields):
    kinds, pool = descriptor_pb2.FieldDescriptorProto, descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(name="a.proto", package="foxglove", syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    own = file.message_type.add(name=name).field
    own.add(name="timestamp", number=1, type_name=".google.protobuf.Timestamp")
    for number, (field, kind) in enumerate({"frame_id": "string", **fields}.items(), 2):
        own.add(name=field, number=number, type=getattr(kinds, f"TYPE_{kind.upper()}"))
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"foxglove.{name}"))


@pytest.mark.parametrize("name", ["CompressedImage", "CompressedVideo", "RawImage"])
def test_foxgloves_protobuf_is_read(name, tmp_path):
    images, types = [*map(numbered, range(4))], {"format": "string"}
    if name == "RawImage":
        types = {"encoding": "string"} | dict.fromkeys(("width", "height", "step"), "fixed32")
        fields, datas = (
            {"encoding": "bgr8", "width": 96, "height": 64, "step": 288},
            map(bytes, images),
        )
    elif name == "CompressedVideo":
        fields, datas = {"format": "h264"}, packets(images)
    else:
        fields, datas = {"format": "jpeg"}, [bytes(cv2.imencode(".jpg", i)[1]) for i in images]
    kind = foxglove_type(name, data="bytes", **types)
    with ProtobufWriter(str(tmp_path / "a.mcap")) as writer:
        for index, data in enumerate(datas):
            message = kind(timestamp={"seconds": 7, "nanos": index}, data=data, **fields)
            writer.write_message("/CAM_FRONT", message, START + index * PERIOD)
    source = open_source(tmp_path / "a.mcap")
    assert numbers(source) == [0, 1, 2, 3]
    assert [frame.header[0] for frame in source] == [7 * 10**9 + index for index in range(4)]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *dict.fromkeys(
            ("unknown_topic.mcap", "power_loss", "h264_topic.mcap", "foxglove.mcap"), 8
        ).items(),
        ("realsense.bag", 4),
        ("odometry/sequences/00", 4),
    ],
)
def test_recordings_from_public_bug_reports(data, name, count):
    assert [frame.error for frame in open_source(data / "reports" / name)] == [None] * count
