"""sensor_msgs Image and CompressedImage to uint8 BGR, without ROS or cv_bridge."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from degman_core.errors import DepthImageError, FrameError
from degman_core.frames.compressed import decode_pixels, to_eight_bits
from degman_core.frames.frame import Image, check_size


class _Layout(NamedTuple):
    channels: int
    to_bgr: int | None
    sample_bytes: int = 1
    # Planar YUV keeps its chroma in further rows.
    rows_per_line: float = 1


_BY_DEPTH = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a pattern by its second row, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_LAYOUTS = {
    **{
        f"{name}{bits}": _Layout(*layout, bits // 8)
        for name, layout in _BY_DEPTH.items()
        for bits in (8, 16)
    },
    "8uc1": _Layout(*_BY_DEPTH["mono"]),
    "8uc3": _Layout(*_BY_DEPTH["bgr"]),
    "8uc4": _Layout(*_BY_DEPTH["bgra"]),
    **dict.fromkeys(("uyvy", "yuv422"), _Layout(2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), _Layout(2, cv2.COLOR_YUV2BGR_YUY2)),
    "nv12": _Layout(1, cv2.COLOR_YUV2BGR_NV12, rows_per_line=1.5),
    "nv21": _Layout(1, cv2.COLOR_YUV2BGR_NV21, rows_per_line=1.5),
    "nv24": _Layout(1, None, rows_per_line=3),
}
# BT.601 in video range, as OpenCV converts the other YUV layouts.
_YUV_TO_BGR = np.array(
    [[1.164, 2.018, 0, -276.9], [1.164, -0.391, -0.813, 135.5], [1.164, 0, 1.596, -222.9]]
)
ENCODINGS = tuple(_LAYOUTS)
_DEPTH_ENCODINGS = {"16uc1", "16sc1", "32fc1", "64fc1"}


def decode_image(message: Any, bit_depth: int = 16, encoding: str = "") -> Image:
    """Decode any object with the fields of an Image or a CompressedImage.

    `bit_depth` is how many bits of a 16-bit word the sensor fills. `encoding` overrides the
    message's own. The result may share memory with the message.
    """
    try:
        if hasattr(message, "format"):
            return _decode_compressed(message, bit_depth, encoding)
        if not hasattr(message, "step"):
            raise FrameError(f"the video codec {message.encoding[:40]!r} is not H.264 or H.265")
        return _decode_raw(message, bit_depth, encoding or message.encoding)
    except cv2.error as error:
        raise FrameError(f"the frame does not fit its encoding: {error.err}") from error


def message_bytes(message: Any) -> Image:
    """The message's data as a flat uint8 array, not copied unless it is a list."""
    data = message.data
    return np.array(data, np.uint8) if isinstance(data, list) else np.frombuffer(data, np.uint8)


def _refuse_depth(encoding: str) -> None:
    if encoding.lower() in _DEPTH_ENCODINGS:
        raise DepthImageError(
            f"the encoding {encoding} is a depth image, not a camera picture "
            "(for a grey camera that is labelled so, set encoding to mono16)"
        )


def _decode_raw(message: Any, bit_depth: int, encoding: str) -> Image:
    _refuse_depth(encoding)
    layout = _LAYOUTS.get(encoding.lower())
    if layout is None:
        raise FrameError(f"unknown encoding {encoding[:40]!r}; known are {', '.join(ENCODINGS)}")
    width, height, step = int(message.width), int(message.height), int(message.step)
    check_size(width, height)
    rows = int(height * layout.rows_per_line)
    row_bytes = width * layout.channels * layout.sample_bytes
    if step < row_bytes:
        raise FrameError(
            f"step is {step}, but a {encoding} row of {width} pixels takes {row_bytes} bytes"
        )
    if layout.rows_per_line % 1 and height % 2:
        raise FrameError(f"{encoding} needs an even height, not {height}")
    data = message_bytes(message)
    # Some drivers give planar YUV the step of all its planes together.
    step = width if rows > height and len(data) == width * rows else step
    if len(data) < step * rows:
        raise FrameError(f"the frame is truncated: {len(data)} of {step * rows} bytes")
    if len(data) > step * rows:
        raise FrameError(
            f"the frame has {len(data)} bytes, more than step x height ({step * rows}), so its "
            "step, size or encoding is wrong"
        )
    if encoding.lower() == "nv24":
        luma = data[: step * height].reshape(height, step, 1)
        chroma = data[step * height :].reshape(height, step, 2)
        return cv2.transform(np.dstack([luma[:, :width], chroma[:, :width]]), _YUV_TO_BGR)
    pixels = np.ascontiguousarray(data.reshape(rows, step)[:, :row_bytes])
    if layout.sample_bytes == 2:
        pixels = pixels.view(">u2" if getattr(message, "is_bigendian", 0) else "<u2").astype(
            np.uint16, copy=False
        )
    pixels = pixels.reshape(rows, width, layout.channels)
    if layout.to_bgr is not None:
        pixels = cv2.cvtColor(pixels, layout.to_bgr)
    return to_eight_bits(pixels, bit_depth)


def _decode_compressed(message: Any, bit_depth: int, encoding: str) -> Image:
    # image_transport writes "<camera's encoding>; <codec> compressed <encoding inside>".
    original, _, codec = (part.strip() for part in message.format.partition(";"))
    if "compressedDepth" in codec:
        raise DepthImageError(
            f"the format {message.format!r} is a depth image, not a camera picture"
        )
    _refuse_depth(encoding or original)
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = decode_pixels(message_bytes(message).tobytes(), flags)
    # Labels are often wrong about the channel count, so the decoded pixels decide. A mosaic
    # that was "compressed mono" has been made grey already.
    mosaic = (encoding or original * ("compressed mono" not in codec)).lower()
    if pixels.ndim == 2:
        conversion = _LAYOUTS[
            mosaic if mosaic.startswith("bayer") and mosaic in _LAYOUTS else "mono8"
        ].to_bgr
    else:
        conversion = cv2.COLOR_RGB2BGR if "compressed rgb" in codec else None
    return to_eight_bits(
        pixels if conversion is None else cv2.cvtColor(pixels, conversion), bit_depth
    )
