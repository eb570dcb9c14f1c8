"""Statistics of feature maps on a coarse grid: all that the shipped monitors see of a frame."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

CELL = 32
# Below this a spread is rounding noise, in half precision at least.
_FLOOR = 0.03


def cell_moments(image: Tensor, features: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """N x cells x values: mean, spread and peak of each channel in each 32-pixel cell, and its row.

    The image itself is read too, inverted, so that its peak is the dark channel that haze lifts.
    """
    mean, spread, least = _image_moments(image.contiguous())
    statistics = [(10 - 10 * mean, 10 * spread, 10 * (mean - least))]
    statistics += [_moments(f, CELL // stride) for f, stride in zip(features, strides, strict=True)]
    parts = [
        part
        for mean, spread, peak in statistics
        for part in (mean, (spread + _FLOOR).log(), (functional.relu(peak) + _FLOOR).log())
    ]
    # The row tells a blank sky from a covered road.
    ones = torch.ones_like(parts[0][:, :1])
    row = (ones.cumsum(2) - 0.5) / ones.sum(2, keepdim=True)
    return torch.cat([*parts, row], 1).flatten(2).transpose(1, 2)


def moment_count(channels: Sequence[int]) -> int:
    return 3 * (3 + sum(channels)) + 1


def _moments(feature: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    mean = functional.avg_pool2d(feature, side)
    # The absolute deviation, unlike the variance, neither overflows nor cancels in half precision.
    deviation = (feature - functional.interpolate(mean, scale_factor=float(side))).abs()
    return mean, functional.avg_pool2d(deviation, side), functional.max_pool2d(feature, side) - mean


def cell_rows(image: Tensor) -> Tensor:
    """N x 3 x H x W as N x (3 H / 32) x 32 x W: the pixel rows of each row of cells."""
    return image.reshape(image.shape[0], -1, CELL, image.shape[3])


def _image_moments(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Mean, spread and minimum. Pooling is slow for three channels, so rows are reduced first."""
    rows = cell_rows(image)

    def cells(columns: Tensor) -> Tensor:
        return columns.reshape(image.shape[0], 3, -1, image.shape[3] // CELL, CELL)

    mean = cells(rows.mean(2)).mean(4)
    wide = functional.interpolate(mean, scale_factor=(1.0, float(CELL)))
    deviation = (rows - wide.reshape(image.shape[0], -1, 1, image.shape[3])).abs()
    return mean, cells(deviation.mean(2)).mean(4), cells(rows.amin(2)).amin(4)
