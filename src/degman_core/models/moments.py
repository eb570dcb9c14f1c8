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
    maps = [10 - 10 * image, *features]
    parts = [
        moment
        for feature, stride in zip(maps, [1, *strides], strict=True)
        for moment in _moments(feature, CELL // stride)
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
    spread = functional.avg_pool2d(deviation, side)
    peak = functional.relu(functional.max_pool2d(feature, side) - mean)
    return mean, (spread + _FLOOR).log(), (peak + _FLOOR).log()
