"""The part of a camera's picture that shows the vehicle, or nothing."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.errors import DegmanError, FrameError
from degman_core.frames.compressed import decode_pixels, to_eight_bits
from degman_core.frames.frame import Image

# Painted black is this dark at most, also after JPEG. Pure blue is brighter in its own channel.
_BLACK = 48
_LEAST_VISIBLE = 0.05
_SHAPE_TOLERANCE = 0.05


def paint_over(image: Image, hidden: NDArray[Any]) -> Image:
    """Fill what is hidden with a pattern that the monitors are trained to ignore."""
    return cv2.copyTo(_pattern(*image.shape[:2]), hidden.view(np.uint8), image.copy())


@lru_cache(16)
def _pattern(height: int, width: int) -> Image:
    y, x = np.indices((height, width))
    return np.dstack([102 + 24 * ((x // 4 + y // 4) % 2)] * 3).astype(np.uint8)


class Mask:
    """From a picture that is black where the camera sees the vehicle."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser()
        try:
            pixels = decode_pixels(self._path.read_bytes(), cv2.IMREAD_UNCHANGED)
            pixels = np.atleast_3d(to_eight_bits(pixels, 16))
        except (OSError, FrameError) as error:
            raise DegmanError(f"cannot read the mask {self._path}: {error}") from error
        brightest = pixels[..., :3].max(2)
        # Labelling tools write 0 and 1.
        black = brightest <= (_BLACK if brightest.max() > 1 else 0)
        # An editor's transparent background is black underneath, but hides nothing.
        self._hidden = black & (pixels[..., 3] > 127) if pixels.shape[2] == 4 else black
        if self._hidden.mean() > 1 - _LEAST_VISIBLE:
            raise DegmanError(f"the mask {self._path} hides nearly all; black is what it hides")
        self.hidden = lru_cache(8)(self._resized)
        self._sums = cv2.integral(self._hidden.view(np.uint8))

    def _resized(self, size: tuple[int, int], quarters: int = 0) -> NDArray[np.bool_]:
        """At this width and height, after so many clockwise quarter turns."""
        turned = np.rot90(self._hidden, -quarters).astype(np.float32)
        return np.asarray(cv2.resize(turned, size, interpolation=cv2.INTER_AREA) > 0.5)

    def check_fits(self, frame: Image) -> None:
        (height, width), (rows, columns) = frame.shape[:2], self._hidden.shape
        if abs(columns / rows * height / width - 1) > _SHAPE_TOLERANCE:
            raise FrameError(
                f"the mask {self._path.name} is {columns}x{rows}, which is not the shape of the "
                f"{width}x{height} frame"
            )

    def hidden_share(self, xyxy: NDArray[Any], frame: tuple[int, int]) -> NDArray[Any]:
        """Of each box in a frame of this size."""
        own = self._hidden.shape[::-1]
        corners = xyxy.reshape(-1, 2, 2) * np.divide(own, frame)
        low = np.floor(corners[:, 0]).clip(0, np.subtract(own, 1)).astype(int)
        (left, top), (right, bottom) = (
            low.T,
            np.ceil(corners[:, 1]).clip(low + 1, own).astype(int).T,
        )
        sums = self._sums
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return np.asarray(inside / ((right - left) * (bottom - top)))
