"""The degradation monitor: one head, on the detector's layers (shared) or its own (auxiliary)."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from degman_core.models.detector import build_layers, run_layers
from degman_core.models.moments import cell_contrasts, cell_moments, contrast_count, moment_count
from degman_core.models.rotation import RotationHead
from degman_core.models.soiling import SoilingHead
from degman_core.models.tensors import as_input, cast, load_tensors
from degman_core.models.weights import WeightFile


class MonitorArchitecture(BaseModel, frozen=True, extra="forbid"):
    taps: tuple[int, ...]
    channels: tuple[int, ...]
    strides: tuple[int, ...]
    regimes: tuple[str, ...]
    # "grid" and "cells" pool statistics of 32-pixel cells, and only "grid" maps soiling.
    # "pixels" pools each tap's map, as the paper does.
    readout: Literal["grid", "cells", "pixels"]
    # 0 averages instead.
    attention_heads: int
    width: int
    embedding: int
    # The auxiliary form's own layers, as `build_layers` takes them.
    layers: dict[str, Any] | None = None


class MonitorOutput(NamedTuple):
    embedding: Tensor
    regime_logits: Tensor
    retention: Tensor
    # Only from the grid readout, as logits: N x 2 x rows x columns, and N x 4.
    soiling: Tensor | None = None
    turns: Tensor | None = None


class AttentionPool(nn.Module):
    """A 1x1 projection of N x positions x values, and its weighted mean over the positions."""

    def __init__(self, inputs: int, width: int, heads: int, standardise: bool) -> None:
        super().__init__()
        self.heads = heads
        norm = nn.BatchNorm1d(inputs, affine=False, momentum=0.03)
        self.standardise = norm if standardise else None
        self.project = nn.Linear(inputs, width)
        self.context = nn.Linear(inputs, width)
        self.refine = nn.Linear(width, width)
        self.attend = nn.Linear(width, heads) if heads else None
        self.outputs = inputs + width * (2 if heads else 1)

    def forward(self, positions: Tensor) -> Tensor:
        if self.standardise is None:
            values = positions
        elif self.training:
            values = self.standardise(positions.flatten(0, 1)).view_as(positions)
        else:
            # Spelt out, as batch norm cannot be exported for any number of positions.
            norm: Any = self.standardise
            values = (positions - norm.running_mean) * (norm.running_var + norm.eps).rsqrt()
        overall = values.mean(1)
        # Whether a position is odd depends on the rest of the frame.
        hidden = functional.relu(self.project(values) + self.context(overall)[:, None])
        hidden = functional.relu(self.refine(hidden))
        pooled = [overall, hidden.mean(1)]
        if self.attend is not None:
            weights = self.attend(hidden).softmax(1)[..., None]
            pooled.append((hidden.unflatten(2, (self.heads, -1)) * weights).sum(1).flatten(1))
        return torch.cat(pooled, 1)


class Monitor(nn.Module):
    prototype: Tensor

    def __init__(self, architecture: MonitorArchitecture) -> None:
        super().__init__()
        self.architecture = spec = architecture
        self.layers = build_layers(spec.layers) if spec.layers else None
        inputs = [moment_count(spec.channels)] if spec.readout == "cells" else spec.channels
        self.soiling = None
        if spec.readout == "grid":
            count, width = contrast_count(spec.channels), spec.width // 2
            self.standardise = nn.BatchNorm2d(count, affine=False, momentum=0.03)
            self.soiling = SoilingHead(count, width)
            self.rotation = RotationHead(count + width, width // 2)
            inputs = [count + width]
        pools = [
            AttentionPool(count, spec.width, spec.attention_heads, self.soiling is None)
            for count in inputs
        ]
        self.pools = nn.ModuleList(pools)
        hidden = 2 * spec.width
        self.trunk = nn.Sequential(
            nn.Dropout(0.05),
            nn.Linear(sum(pool.outputs for pool in pools), hidden),
            nn.LayerNorm(hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
        )
        self.embed = nn.Linear(hidden, spec.embedding)
        self.name_regime = nn.Linear(hidden, len(spec.regimes))
        self.estimate_retention = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(hidden, 64), nn.SiLU(), nn.Linear(64, 1), nn.Sigmoid()
        )
        self.register_buffer("prototype", torch.zeros(spec.embedding))

    @property
    def depth(self) -> int:
        """How many layers must run to reach every tap."""
        return max(self.architecture.taps) + 1

    def read(self, image: Tensor, features: Sequence[Tensor]) -> list[Tensor]:
        """What the head takes from the layers' outputs. For frozen layers it can be cached."""
        taps = [features[index] for index in self.architecture.taps]
        if self.architecture.readout == "grid":
            return [cell_contrasts(taps, self.architecture.strides)]
        if self.architecture.readout == "cells":
            return [cell_moments(image, taps, self.architecture.strides)]
        return [cast(tap).flatten(2).transpose(1, 2) for tap in taps]

    def describe(self, readings: Sequence[Tensor]) -> list[Tensor]:
        """The frame's descriptor, and then what is read from the cells, if anything."""
        local = []
        if self.soiling is not None:
            cells = self.standardise(readings[0])
            features, maps = self.soiling(cells)
            readings = [
                torch.cat([features, cast(cells, features.dtype)], 1)
                .permute(0, 2, 3, 1)
                .flatten(1, 2)
            ]
            local = [maps, self.rotation(readings[0])]
        pooled = [pool(reading) for pool, reading in zip(self.pools, readings, strict=True)]
        return [self.trunk(torch.cat(pooled, 1)), *local]

    def judge(self, descriptor: Tensor, *local: Tensor) -> MonitorOutput:
        return MonitorOutput(
            functional.normalize(self.embed(descriptor)),
            self.name_regime(descriptor),
            self.estimate_retention(descriptor)[:, 0],
            *local,
        )

    def forward(self, image: Tensor, detector_features: Sequence[Tensor] = ()) -> list[Tensor]:
        """The monitor's part of `GraphSpec.outputs`."""
        features = detector_features
        if self.layers is not None:
            features = run_layers(self.layers, as_input(self.layers, image))
        output = self.judge(*self.describe(self.read(image, features)))
        scores = [output.embedding, output.regime_logits, output.retention]
        if output.soiling is None or output.turns is None:
            return scores
        maps = output.soiling.sigmoid()
        return [*scores, maps[:, 0], maps[:, 1], 1 - output.turns.softmax(1)[:, 0]]

    @classmethod
    def from_weights(cls, weights: WeightFile) -> "Monitor":
        return load_tensors(cls(MonitorArchitecture(**weights.about["architecture"])), weights)
