"""What a frame is, and how large one may be."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from degman_core.errors import FrameError

# uint8, height x width x 3, BGR.
Image = NDArray[Any]

# 8K DCI is 8192 x 4320; this leaves room for 4:3 sensors of that width.
MAX_PIXELS = 8192 * 6144
MAX_SIDE = 16384


@dataclass(frozen=True)
class Frame:
    """One frame of a source: a picture, or the reason why there is none."""

    # When it arrived, or was recorded.
    stamp: float
    image: Image | None = None
    # With an image too, the picture came out of a decoder that met an error.
    error: str | None = None
    name: str | None = None
    # A message's own stamp, in nanoseconds, and frame_id.
    header: tuple[int, str] | None = None
    # There is no picture because a video topic has not yet sent its first key frame.
    awaited: bool = False
    # It comes from a video codec, which copies still parts from earlier frames.
    predicted: bool = False
    # By the latest odometry, if there is any that is fresh.
    motion: "Motion | None" = None

    def at(self, stamp: float) -> "Frame":
        return replace(self, stamp=stamp)


class Motion(NamedTuple):
    """The vehicle's speed in m/s, and its rate of turn in rad/s."""

    speed: float
    turn: float


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise FrameError(f"the frame is empty ({width}x{height})")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise FrameError(
            f"the frame is {width}x{height}; the limit is {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side"
        )


def check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise FrameError(f"a frame must be a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise FrameError(f"a frame must be uint8 HxWx3 BGR, not {image.dtype} {image.shape}")
    check_size(image.shape[1], image.shape[0])
