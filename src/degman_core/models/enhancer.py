"""The enhancer of a detector: UFEM's generators behind a second, repairing pass of the stem."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from degman_core.models.detector import layer_input
from degman_core.models.generator import Generator, Modulation, zeroed
from degman_core.models.moments import CELL, cell_moments, cell_rows, moment_count
from degman_core.models.tensors import as_input, load_tensors
from degman_core.models.weights import WeightFile

_FILTERS, _FILTER_SIDE = 16, 4


class EnhancerArchitecture(BaseModel, frozen=True, extra="forbid"):
    # Of each stem layer's output. The generators follow the last.
    channels: tuple[int, ...]
    strides: tuple[int, ...]
    # One for each stage of the paper's method that was kept.
    generators: int = 1
    width: int = 32
    code: int = 64
    # What it tells the degradation by. The stem's maps take as long to pool as to compute.
    reads: Literal["stem", "picture"] = "stem"


class Tone(nn.Module):
    """Local gain and offset ahead of the stem, whose first layers lose faint signal for good."""

    def __init__(self, code: int) -> None:
        super().__init__()
        self.predict = zeroed(nn.Conv2d(code, 4, 1))

    def forward(self, image: Tensor, cells: Tensor, cell_means: Tensor) -> Tensor:
        log_gain, shift = _smooth(self.predict(cells) / 4).split([1, 3], 1)
        gain = (2.5 * torch.tanh(log_gain / 2.5)).exp()
        # Stretching about the local mean keeps gain and offset apart, which eases learning.
        offset = _smooth(cell_means) * (1 - gain) + 0.25 * shift
        toned = cell_rows(image) * _spread_out(gain.expand_as(offset)) + _spread_out(offset)
        return toned.reshape(image.shape[0], *image.shape[2:], 3).permute(0, 3, 1, 2)


def _spread_out(grid: Tensor) -> Tensor:
    """Bilinear enlargement of a cell grid, laid out as `cell_rows`.

    Written as broadcasts, which engines fuse: their own resize is slow for so few channels.
    """
    wide = functional.interpolate(grid, scale_factor=(1.0, float(CELL)), mode="bilinear")
    # Repeating the edges, unlike padding the differences, never makes an empty tensor.
    edged = torch.cat([wide[:, :, :1], wide, wide[:, :, -1:]], 2)
    steps = edged[:, :, 1:] - edged[:, :, :-1]
    centre, above, below = (
        part.permute(0, 2, 3, 1).reshape(wide.shape[0], -1, 1, 3 * wide.shape[3])
        for part in (wide, steps[:, :, :-1], steps[:, :, 1:])
    )
    place = (torch.arange(CELL, device=grid.device).to(grid.dtype)[:, None] + 0.5) / CELL - 0.5
    return centre + above * place.clamp(max=0) + below * place.clamp(min=0)


def _contrast_filters() -> nn.Conv2d:
    """They start blind to brightness, and strong enough to show faint noise."""
    filters = nn.Conv2d(3, _FILTERS, _FILTER_SIDE, _FILTER_SIDE, bias=False)
    weight = torch.randn_like(filters.weight)
    filters.weight.data = weight - weight.mean((1, 2, 3), keepdim=True)
    return filters


def _smooth(grid: Tensor) -> Tensor:
    return functional.avg_pool2d(grid, 3, 1, 1, count_include_pad=False)


class Enhancer(nn.Module):
    """Gives the repaired output of each stem layer. Untrained, those equal the detector's own."""

    moment_mean: Tensor
    moment_spread: Tensor
    # Taken off the logits of repaired detections: repair brings back false boxes too.
    logit_penalty: Tensor

    def __init__(self, architecture: EnhancerArchitecture, detector: Any) -> None:
        super().__init__()
        self.architecture = spec = architecture
        self.filters = _contrast_filters() if spec.reads == "picture" else None
        moments = moment_count([_FILTERS] if self.filters else spec.channels)
        self.register_buffer("logit_penalty", torch.zeros(1))
        self.register_buffer("moment_mean", torch.zeros(moments))
        self.register_buffer("moment_spread", torch.ones(moments))
        self.read_cell = nn.Sequential(nn.Linear(moments, spec.code), nn.SiLU())
        self.read_frame = nn.Sequential(nn.Linear(moments + spec.code, spec.code), nn.Tanh())
        self.mix = nn.Sequential(nn.Linear(2 * spec.code, spec.code), nn.SiLU())
        self.tone = Tone(spec.code)
        self.stem = copy.deepcopy(detector.model[: self.depth]).requires_grad_(True)
        self.modulations = nn.ModuleList(Modulation(spec.code, count) for count in spec.channels)
        self.generators = nn.ModuleList(
            Generator(spec.channels[-1], spec.width, spec.code) for _ in range(spec.generators)
        )

    @property
    def depth(self) -> int:
        return len(self.architecture.channels)

    def moments(self, image: Tensor, unrepaired: Sequence[Tensor]) -> Tensor:
        if self.filters is not None:
            return cell_moments(image, [self.filters(image)], [_FILTER_SIDE])
        return cell_moments(image, unrepaired[: self.depth], self.architecture.strides)

    def condition(self, image: Tensor, unrepaired: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The toned image and the frame's code."""
        raw = self.moments(image, unrepaired)
        moments = (raw - self.moment_mean) / self.moment_spread
        cells = self.read_cell(moments)
        code = self.read_frame(torch.cat([moments.mean(1), cells.mean(1)], 1))
        cells = self.mix(torch.cat([cells, code[:, None].expand_as(cells)], 2))

        def grid(values: Tensor, channels: int) -> Tensor:
            return values.transpose(1, 2).reshape(
                -1, channels, image.shape[2] // CELL, image.shape[3] // CELL
            )

        # The first three moments are the cell's mean colour, inverted.
        return self.tone(
            image, grid(cells, self.architecture.code), grid(1 - raw[..., :3] / 10, 3)
        ), code

    def second_pass(
        self, image: Tensor, unrepaired: Sequence[Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        """The stem's outputs ahead of the generators, and the frame's code."""
        toned, code = (as_input(self.stem, part) for part in self.condition(image, unrepaired))
        outputs: list[Tensor] = []
        for layer, modulation in zip(self.stem, self.modulations, strict=True):
            outputs.append(modulation(layer(layer_input(layer, toned, outputs)), code))
        return outputs, code

    def forward(self, image: Tensor, unrepaired: Sequence[Tensor]) -> list[Tensor]:
        outputs, code = self.second_pass(image, unrepaired)
        for generator in self.generators:
            outputs[-1] = generator(outputs[-1], code)
        return outputs

    @classmethod
    def from_weights(cls, weights: WeightFile, detector: Any) -> "Enhancer":
        enhancer = cls(EnhancerArchitecture(**weights.about["architecture"]), detector)
        return load_tensors(enhancer, weights)
