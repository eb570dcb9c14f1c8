"""Bytes from a bag to messages. Only the types that degman reads are ever parsed.

RealSense adds a field at the end, for which rosbags' usual calls would refuse the message.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import zstandard

from degman_core.errors import DegmanError, FrameError
from degman_core.frames.bag_files import Topic
from degman_core.frames.frame import MAX_PIXELS

_FOXGLOVE = "builtin_interfaces/Time timestamp\nstring frame_id\n"
# Those that rosbags does not know. Bags from Humble hold no definitions.
DEFINITIONS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
        "uint8 flags\nbool is_bigendian\nuint8[] data"
    ),
    "foxglove_msgs/msg/CompressedImage": f"{_FOXGLOVE}uint8[] data\nstring format",
    "foxglove_msgs/msg/CompressedVideo": f"{_FOXGLOVE}uint8[] data\nstring format",
    "foxglove_msgs/msg/RawImage": (
        f"{_FOXGLOVE}uint32 width\nuint32 height\nstring encoding\nuint32 step\nuint8[] data"
    ),
}
_ZSTD = b"\x28\xb5\x2f\xfd"
_LARGEST_MESSAGE = 9 * MAX_PIXELS


def type_name(topic: Topic) -> str:
    """As ROS 2 spells it."""
    name = topic.type_name.replace("foxglove.", "foxglove_msgs/")
    return name if "/msg/" in name else name.replace("/", "/msg/")


def deserialiser(topic: Topic) -> Callable[[Any], Any]:
    parse: Any
    if topic.encoding == "protobuf":
        from mcap_protobuf.decoder import DecoderFactory

        parse = DecoderFactory().decoder_for(topic.encoding, topic.schema)
    elif topic.encoding == "ros1":
        parse = partial(_parse_ros1, type_name(topic))
    elif topic.encoding in ("cdr", ""):
        parse = partial(_parse_cdr, type_name(topic))
    else:
        raise DegmanError(f"the messages are in {topic.encoding[:20]!r}, not cdr, ros1 or protobuf")

    def deserialise(raw: Any) -> Any:
        try:
            if raw[:4] == _ZSTD:
                raw = zstandard.ZstdDecompressor().stream_reader(raw).read(_size(raw))
            return parse(raw)
        except Exception as error:  # Each codec fails in its own way.
            raise FrameError(f"the message is damaged: {error}") from error

    return deserialise


def _size(packed: Any) -> int:
    stated = zstandard.frame_content_size(packed)
    return stated if 0 < stated < _LARGEST_MESSAGE else _LARGEST_MESSAGE


def _parse_cdr(name: str, raw: Any) -> Any:
    definition = _types(False).get_msgdef(name)
    parse = definition.deserialize_cdr_le if raw[1] else definition.deserialize_cdr_be
    return parse(memoryview(raw)[4:], 0, definition.cls, _types(False))[0]


def _parse_ros1(name: str, raw: Any) -> Any:
    definition = _types(True).get_msgdef(name)
    return definition.deserialize_ros1(raw, 0, definition.cls, _types(True))[0]


@cache
def _types(ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, fields in DEFINITIONS.items():
        store.register(get_types_from_msg(fields, name))
    return store
