"""The part of the monitor that says where the lens is soiled."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class SoilingHead(nn.Module):
    """Convolutions over the grid of cells. A blank cell is sky or mud by what surrounds it."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(inputs, width, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 2, 3, 1, 1)
        )
        self.contexts = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for _ in range(2))
        self.predict = nn.Conv2d(width, 2, 1)

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's features, and its logits of soiling and of occlusion."""
        features = functional.relu(self.project(cells))
        for index, block in enumerate(self.blocks):
            change = block(features)
            if index % 2:
                whole = [features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)]
                change = change + self.contexts[index // 2](torch.cat(whole, 1))
            features = features + functional.relu(change)
        return features, self.predict(features)
