"""Statistics of feature maps on a coarse grid: all that a monitor's head sees of a frame."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from degman_core.models.tensors import cast

CELL = 32
# Below this a spread is rounding noise, in half precision at least.
_FLOOR = 0.03


def cell_contrasts(features: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """N x values x rows x columns: each channel's mean, fine and coarse contrast, and the place.

    It needs only pooling, and so takes a fraction of the time of `cell_moments`.
    """
    pooled = []
    for feature, stride in zip(features, strides, strict=True):
        side = CELL // stride
        step = min(max(8 // stride, 2), side)
        peaks = functional.max_pool2d(feature, step)
        # Averaged in FP32: a cell's sum could overflow in half precision.
        mean = functional.avg_pool2d(cast(feature), side)
        fine = functional.avg_pool2d(cast(peaks), side // step)
        pooled.append((mean, fine, cast(functional.max_pool2d(peaks, side // step))))
    mean, fine, coarse = (torch.cat(column, 1) for column in zip(*pooled, strict=True))
    # Half precision rounds a difference in proportion to the values.
    floor = _FLOOR + 0.01 * mean.abs()
    parts = [mean, *((functional.relu(peak - mean) + floor).log() for peak in (fine, coarse))]
    blank = torch.zeros_like(mean[:, :1])
    rows, columns = (_places(count, blank) for count in mean.shape[2:])
    return torch.cat([*parts, blank + rows[:, None], blank + columns], 1)


def contrast_count(channels: Sequence[int]) -> int:
    return 3 * sum(channels) + 2


def _places(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device).float() + 0.5) / count


def cell_moments(image: Tensor, features: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """N x cells x values: mean, spread and peak of each channel in each 32-pixel cell, and its row.

    The image itself is read too, inverted, so that its peak is the dark channel that haze lifts.
    """
    mean, spread, least = _image_moments(image)
    statistics = [(10 - 10 * mean, 10 * spread, 10 * (mean - least))]
    # A cell's sum could overflow in half precision.
    statistics += [
        _moments(cast(feature), CELL // stride)
        for feature, stride in zip(features, strides, strict=True)
    ]
    parts = [
        part
        for mean, spread, peak in statistics
        for part in (mean, (spread + _FLOOR).log(), (functional.relu(peak) + _FLOOR).log())
    ]
    # The row tells a blank sky from a covered road.
    row = _places(mean.shape[2], image)[:, None].expand_as(mean[:, :1])
    return torch.cat([*parts, row], 1).flatten(2).transpose(1, 2)


def moment_count(channels: Sequence[int]) -> int:
    return 3 * (3 + sum(channels)) + 1


def _moments(feature: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    mean = functional.avg_pool2d(feature, side)
    # The absolute deviation, unlike the variance, neither overflows nor cancels in half precision.
    deviation = (feature - functional.interpolate(mean, scale_factor=float(side))).abs()
    return mean, functional.avg_pool2d(deviation, side), functional.max_pool2d(feature, side) - mean


def cell_rows(image: Tensor) -> Tensor:
    """N x 3 x H x W as N x (H / 32) x 32 x (3 W): the pixel rows of each row of cells."""
    return image.permute(0, 2, 3, 1).reshape(image.shape[0], -1, CELL, 3 * image.shape[3])


def _image_moments(image: Tensor) -> tuple[Tensor, ...]:
    """Mean, spread and minimum. Pooling is slow for three channels, so rows are reduced first."""
    rows = cell_rows(image)

    def cells(columns: Tensor) -> Tensor:
        return columns.reshape(-1, CELL, 3)

    mean = cells(rows.mean(2)).mean(1, keepdim=True)
    wide = mean.expand(-1, CELL, -1).reshape(rows.shape[0], -1, 1, rows.shape[3])
    spread = cells((rows - wide).abs().mean(2)).mean(1)
    return tuple(
        values.reshape(*rows.shape[:2], -1, 3).permute(0, 3, 1, 2)
        for values in (mean, spread, cells(rows.amin(2)).amin(1))
    )
