"""The part of the monitor that says which way up a frame is."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class RotationHead(nn.Module):
    """Skies, roads and shadows show the way up by how the cells change across the frame."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs - 2, width)
        self.classify = nn.Sequential(
            nn.Dropout(0.15), nn.Linear(3 * width, width), nn.SiLU(), nn.Linear(width, 4)
        )

    def forward(self, cells: Tensor) -> Tensor:
        """Logits of 0 to 3 quarter turns, from N x cells x values that end with the place."""
        features = functional.relu(self.project(cells[..., :-2]))
        weights = torch.cat([torch.ones_like(cells[..., :1]), cells[..., -2:]], 2)
        return self.classify((weights[..., None] * features[:, :, None]).mean(1).flatten(1))
