"""How a camera is mounted: which way up, and what of the vehicle it sees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.frame import Image
from degman_core.frames.masks import Mask, paint_over
from degman_core.results import Detections
from degman_core.runtime.spec import GraphSpec, Prepared, Size

_TURNS = (cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)


class Mount:
    """The network sees frames upright. Boxes and maps go back to the frame as it arrived."""

    def __init__(self, rotate: int, mask: str) -> None:
        self._quarters, self._mask = rotate // 90, Mask(mask) if mask else None

    def prepare(self, spec: GraphSpec, bgr: Image) -> Prepared:
        if self._mask is not None:
            self._mask.check_fits(bgr)
        upright = cv2.rotate(bgr, _TURNS[self._quarters - 1]) if self._quarters else bgr
        return spec.prepare(upright, paint=self._paint if self._mask else None)

    def repainted(self, prepared: Prepared, change: Callable[[Image], Image]) -> Prepared:
        contents = [*map(change, prepared.contents)]
        return Prepared.of(contents, prepared.letterboxes, self._paint if self._mask else None)

    def visible(self, size: Size) -> NDArray[np.bool_]:
        """What the mask leaves of the upright frame, at this width and height."""
        if self._mask is None:
            return np.ones(size[::-1], bool)
        return ~self._mask.hidden(size, self._quarters)

    def restore_map(self, upright: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(np.rot90(upright, self._quarters))

    def restore_boxes(self, found: Detections, upright: Size) -> Detections:
        """Without those that lie mostly in the mask."""
        width, height = upright
        for _ in range(self._quarters):
            left, top, right, bottom = found.xyxy.T
            found = replace(found, xyxy=np.stack([top, width - right, bottom, width - left], 1))
            width, height = height, width
        if self._mask is None:
            return found
        return found.select(self._mask.hidden_share(found.xyxy, (width, height)) <= 0.5)

    def _paint(self, content: Image) -> Image:
        return paint_over(content, ~self.visible((content.shape[1], content.shape[0])))
