"""Fitting a frame to the network's input, and boxes back to the frame."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.frame import Image

STRIDE = 32
_BARS = 114


@dataclass(frozen=True)
class Letterbox:
    """Sizes are (width, height). The rounding is Ultralytics', so boxes agree with its own."""

    frame: tuple[int, int]
    content: tuple[int, int]
    padded: tuple[int, int]

    @classmethod
    def fit(cls, frame: tuple[int, int], long_side: int, stride: int = STRIDE) -> "Letterbox":
        """Keep the aspect ratio and pad to the next multiple of the stride."""
        gain = long_side / max(frame)
        width, height = (max(round(side * gain), 1) for side in frame)
        return cls(frame, (width, height), (width + -width % stride, height + -height % stride))

    @classmethod
    def stretch(cls, frame: tuple[int, int], side: int) -> "Letterbox":
        return cls(frame, (side, side), (side, side))

    @property
    def offset(self) -> tuple[int, int]:
        return (self.padded[0] - self.content[0]) // 2, (self.padded[1] - self.content[1]) // 2

    def resize(self, image: Image) -> Image:
        return image if self.content == self.frame else cv2.resize(image, self.content)

    def pad(self, content: Image, value: int = _BARS) -> Image:
        left, top = self.offset
        right = self.padded[0] - self.content[0] - left
        bottom = self.padded[1] - self.content[1] - top
        return cv2.copyMakeBorder(
            content, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(value,) * 3
        )

    def to_frame(self, xyxy: NDArray[Any]) -> NDArray[np.float32]:
        """Boxes in network pixels, to boxes in the frame's pixels and inside it."""
        gain = np.divide(self.frame, self.content)
        corners = np.clip((xyxy.reshape(-1, 2, 2) - self.offset) * gain, 0, self.frame)
        return np.asarray(corners.reshape(-1, 4), np.float32)


def cover(picture: Image, size: tuple[int, int]) -> Image:
    """The middle of the picture, scaled to fill this size."""
    height, width = picture.shape[:2]
    gain = max(size[0] / width, size[1] / height)
    top, left = int(height - size[1] / gain) // 2, int(width - size[0] / gain) // 2
    return cv2.resize(picture[top : height - top, left : width - left], size)
