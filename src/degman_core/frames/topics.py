"""A camera topic's messages as frames, for bags and for the node alike."""

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from degman_core.config import DecodeSettings
from degman_core.frames.decode import decode_image, message_bytes
from degman_core.frames.frame import Frame
from degman_core.frames.source import attempt

if TYPE_CHECKING:
    from degman_core.frames.video import PacketStream

IMAGE_TYPE, COMPRESSED_TYPE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_TYPES = (
    IMAGE_TYPE,
    COMPRESSED_TYPE,
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    *(f"foxglove_msgs/msg/{name}" for name in ("CompressedVideo", "CompressedImage", "RawImage")),
)
_CODECS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc"}
# A depth camera's other pictures are in a folder below it.
_DEPTH = re.compile(
    r"(?i)(?<![a-z])depth(map|image|img)?(?![a-z])(?!.*/(infra|ir\b|ir[_\d]|thermal|colou?r|rgb|mono))"
)
# Where a PNG's header states its bits a sample and its colour type, and those of 16-bit grey.
_PNG_PIXELS, _PNG_MONO16 = slice(24, 26), b"\x10\x00"


def is_named_depth(topic: str) -> bool:
    # So that camelCase has word boundaries too.
    return bool(_DEPTH.search(re.sub(r"(?<=[a-z])(?=Depth)", "_", topic)))


def header_of(message: Any) -> tuple[int, str]:
    """Its stamp in nanoseconds, and its frame_id. Foxglove's messages have no header."""
    header = getattr(message, "header", message)
    time = header.stamp if header is not message else message.timestamp
    if hasattr(time, "nanos"):
        return time.seconds * 10**9 + time.nanos, header.frame_id
    return time.sec * 10**9 + time.nanosec, header.frame_id


def video_codec(message: Any) -> str | None:
    if hasattr(message, "step"):
        return None
    label = (message.format if hasattr(message, "format") else message.encoding).lower()
    return next((codec for codec, names in _CODECS.items() if re.search(names, label)), None)


def _is_mono16(message: Any) -> bool:
    if hasattr(message, "format"):
        data = message_bytes(message)
        return data[1:4].tobytes() == b"PNG" and data[_PNG_PIXELS].tobytes() == _PNG_MONO16
    return message.encoding.lower() == "mono16"


class TopicDecoder:
    """Video must be given in order, and without gaps. Pictures need neither."""

    def __init__(self, topic: str, settings: DecodeSettings) -> None:
        self._settings, self._named_depth = settings, is_named_depth(topic)
        self._video: PacketStream | None = None

    def picture(self, message: Any) -> Any:
        bit_depth, encoding = self._settings.bit_depth, self._settings.encoding
        if self._named_depth and not encoding and _is_mono16(message):
            encoding = "16UC1"
        return decode_image(message, bit_depth, encoding)

    def decode(self, message: Any, stamp: float) -> list[Frame]:
        header = header_of(message)
        if not (codec := video_codec(message)):
            return [replace(attempt(stamp, partial(self.picture, message)), header=header)]
        if self._video is None or self._video.codec != codec:
            from degman_core.frames.video import PacketStream  # Slow to import.

            self._video = PacketStream(codec)
        return self._video.decode(message_bytes(message).tobytes(), stamp, header)

    def lose_message(self) -> None:
        if self._video is not None:
            self._video.lose_data()

    def flush(self) -> list[Frame]:
        return self._video.flush() if self._video else []
