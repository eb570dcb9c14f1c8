"""Comparing thumbnails, in tiles of 4 x 4 of their blocks. All values are in grey levels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.perception.thumbnail import SIZE

# Rows and columns.
TILES = (SIZE[1] // 4, SIZE[0] // 4)


def share(tiles: NDArray[Any]) -> float:
    return np.count_nonzero(tiles) / max(tiles.size, 1)


def tile_means(blocks: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(blocks, TILES[::-1], interpolation=cv2.INTER_AREA)


def texture(blocks: NDArray[Any]) -> NDArray[Any]:
    level = cv2.resize(tile_means(blocks), SIZE, interpolation=cv2.INTER_NEAREST)
    return tile_means(np.abs(blocks - level))


def change(thumbnail: NDArray[Any], earlier: NDArray[Any]) -> NDArray[Any]:
    """Without each tile's change in brightness, so that exposure and flicker are not motion."""
    return texture(thumbnail - earlier)
