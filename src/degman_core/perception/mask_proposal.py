"""A first mask for a camera, from what never moves in its footage."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.frames.frame import Image

_WIDTH = 160
_LEAST_FRAMES = 10
# A place is still if its detail varies by under this share of the scene's.
_STILL = 0.22
# In log grey levels. With less, the scene itself does not move.
_LEAST_VARIATION = 0.015
# Sky and asphalt fade into the scene. The vehicle ends at an edge that is in every frame.
_FIXED, _LEAST_EDGE, _OUTLINED = 0.7, 0.03, 0.6
_LEAST_AREA = 0.008
# A straight road is still and outlined too, but reaches further in than this share of the view.
_DEEPEST = 0.3
_DARK = 60


class StillParts:
    """Sums over the frames of one camera. Those of another shape than the first are skipped."""

    def __init__(self) -> None:
        self._first: Image | None = None
        self._sums: NDArray[Any] = np.zeros(())
        self._count = 0

    def add(self, bgr: Image) -> None:
        self._first = bgr if self._first is None else self._first
        height, width = self._first.shape[:2]
        if abs(bgr.shape[1] / bgr.shape[0] * height / width - 1) > 0.05:
            return
        size = (_WIDTH, int(np.clip(round(_WIDTH * height / width), 8, 4 * _WIDTH)))
        grey = cv2.resize(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), size, interpolation=cv2.INTER_AREA)
        # In logarithms, a change of light or exposure is no change of detail.
        light = np.log(grey + 20.0)
        slopes = np.stack(np.gradient(light))
        self._sums = self._sums + np.stack([grey, *slopes, np.hypot(*slopes), (slopes**2).sum(0)])
        self._count += 1

    def propose(self) -> tuple[Image, Image] | None:
        """A mask at the frames' size, and a frame with it in red. None if all of the view moves."""
        if self._first is None or self._count < _LEAST_FRAMES:
            return None
        hidden = _vehicle(*self._sums / self._count)
        if not hidden.any():
            return None
        mask = cv2.resize(~hidden * np.uint8(255), self._first.shape[1::-1])
        mask = cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]
        preview = self._first.copy()
        preview[mask == 0] = preview[mask == 0] // 2 + np.array([0, 0, 127], np.uint8)
        return mask, preview


def _vehicle(
    grey: NDArray[Any],
    down: NDArray[Any],
    across: NDArray[Any],
    steepness: NDArray[Any],
    square: NDArray[Any],
) -> NDArray[np.bool_]:
    lasting = np.hypot(down, across)
    variation = np.sqrt(np.maximum(square - lasting**2, 0))
    if (scene := np.quantile(variation, 0.85)) < _LEAST_VARIATION:
        return np.zeros(grey.shape, bool)
    # Beside the vehicle's outline the scene changes, but the edge stays.
    outline = (steepness > _LEAST_EDGE) & (lasting > _FIXED * steepness)
    near_outline, still = _grown(outline, 1), (variation < _STILL * scene) & ~outline
    depth = np.minimum.outer(
        *(np.minimum(np.arange(n), np.arange(n)[::-1]) / n for n in grey.shape)
    )
    hidden = still | outline
    for part in _parts(still):
        outlined = near_outline[_grown(part, 1) & ~part].mean() > _OUTLINED
        dead_still = np.median(variation[part]) < _STILL / 5 * scene
        if depth[part].max() > _DEEPEST or not (outlined or dead_still):
            hidden &= ~part
    # A lane's marking or the horizon can stay in place too, but is thin, or wavers.
    solid, firm = _grown(~_grown(~hidden, 2), 2), still | (variation < lasting / 2)
    hidden[:] = False
    for part in _parts(solid):
        # What is bright and hangs from the top is the sky.
        sky = part[0].any() and not part[-1].any() and grey[part].mean() > _DARK
        if depth[part].min() == 0 and firm[part].mean() > 0.25 and not sky:
            hidden |= _grown(part, 1)
    # A badge or a wiper on the bonnet is part of it.
    gaps = cv2.connectedComponents((~hidden).view(np.uint8))[1]
    sizes = np.bincount(gaps.ravel())
    sizes[0] = 0
    return np.asarray(sizes[gaps] < sizes.max() / 4)


def _parts(pixels: NDArray[Any]) -> list[NDArray[np.bool_]]:
    labels = cv2.connectedComponents(pixels.view(np.uint8), connectivity=4)[1]
    large = np.flatnonzero(np.bincount(labels[pixels]) > _LEAST_AREA * pixels.size)
    return [labels == label for label in large]


def _grown(part: NDArray[Any], pixels: int) -> NDArray[np.bool_]:
    return np.asarray(cv2.dilate(part.view(np.uint8), np.ones((3, 3)), iterations=pixels) > 0)
