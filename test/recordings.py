"""Bags for tests, as the common recorders write them."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START, PERIOD = 1_700_000_000 * 10**9, 10**8
IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
FFMPEG, FOXGLOVE = (
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    "foxglove_msgs/msg/CompressedVideo",
)


def numbered(number, size=(96, 64)):
    """A picture that compresses badly, and whose number `number_of` reads, also after a codec."""
    image = np.random.default_rng(number).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    image[:32] = 20 + 5 * number
    return image


def number_of(frame):
    # FFmpeg's conversions lose a grey level or three.
    return round((frame.image[4:12].mean() - 18.5) / 5)


class Wire:
    """Serialises by hand, so that a test does not read with the code that wrote."""

    def __init__(self, ros1=False):
        self._ros1, self._data = ros1, bytearray()

    def number(self, value, size=4):
        self._data += bytes(0 if self._ros1 else -len(self._data) % size)
        self._data += value.to_bytes(size, "little")
        return self

    def octets(self, data):
        self.number(len(data))._data += data
        return self

    def text(self, text):
        return self.octets(text.encode() + b"\0" * (not self._ros1))

    def header(self, nanoseconds):
        if self._ros1:
            self.number(0)
        return self.number(nanoseconds // 10**9).number(nanoseconds % 10**9).text("lens")

    def __bytes__(self):
        return b"\0\1\0\0" * (not self._ros1) + self._data


def raw_image(time, pixels, encoding="bgr8", ros1=False):
    wire = Wire(ros1).header(time).number(len(pixels)).number(pixels.shape[1]).text(encoding)
    return bytes(wire.number(0, 1).number(pixels[0].nbytes).octets(pixels.tobytes()))


def compressed(time, data, label, kind=COMPRESSED, ros1=False):
    wire = Wire(ros1).header(time)
    if kind == FFMPEG:
        wire.number(96).number(64).text(label).number(0, 8).number(0, 1).number(0, 1).octets(data)
    elif kind == FOXGLOVE:
        wire.octets(data).text(label)
    else:
        wire.text(label).octets(data)
    return bytes(wire)


def camera(images, topic="/camera/image_raw", first=0, ros1=False, lag=0, start=START):
    """Messages as the writers below take them: topic, type, record time and bytes."""
    times = (start + index * PERIOD for index in range(first, 10**6))
    return [
        (topic, IMAGE, time, raw_image(time - lag, image, ros1=ros1))
        for time, image in zip(times, images, strict=False)
    ]


def counting(first, stop, **options):
    return camera(map(numbered, range(first, stop)), first=first, **options)


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def packets(images, codec="libx264", b_frames=0, key_every=4, preset="ultrafast", more=""):
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
    own = f"bframes={b_frames}:keyint={key_every}:scenecut=0:repeat-headers=1:b-adapt=0"
    own += ":log-level=none:open-gop=0" * (codec == "libx265")
    encoder.options = {"preset": preset, "crf": "18", f"{codec[3:]}-params": own + more}
    frames = [av.VideoFrame.from_ndarray(image, format="bgr24") for image in images]
    return [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]


def write_mcap(path, messages, compression="NONE", chunk_size=1, encoding="cdr", **options):
    """A message without bytes only makes its topic."""
    file, channels = io.BytesIO(), {}
    writer = McapWriter(file, chunk_size, CompressionType[compression], **options)
    writer.start("ros2")
    for topic, kind, time, data in sorted(messages, key=lambda message: message[2]):
        if topic not in channels:
            schema = writer.register_schema(kind, "ros2msg", b"not a definition")
            channels[topic] = writer.register_channel(topic, encoding, schema)
        if data is not None:
            writer.add_message(channels[topic], time, data, time)
    writer.finish()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.getvalue())
    return path


def _write(writer, messages, store):
    types, links = get_typestore(store), {}
    with writer:
        for topic, kind, time, data in messages:
            if topic not in links:
                links[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(links[topic], time, data)


def write_ros2(folder, messages, compression=None):
    """In sqlite3, with its metadata."""
    writer = rosbag2.Writer(folder, version=8)
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    _write(writer, messages, Stores.ROS2_HUMBLE)
    return folder


def write_ros1(path, messages, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 40_000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    _write(writer, messages, Stores.ROS1_NOETIC)
    return path


def cut_inside(path, number):
    """As a loss of power does, in the middle of the numbered picture. It must lie there plainly."""
    data = path.read_bytes()
    path.write_bytes(data[: data.index(numbered(number)[40].tobytes())])
