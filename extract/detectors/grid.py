"""Grid features: a ResNet's last feature map, averaged over N x N equal cells of the image."""

from typing import Protocol

import torch
from torch import Tensor

from regionfeat.extract.detectors.base import Candidates, Detector


class GridNetwork(Protocol):
    feature_width: int

    def dense_features(self, image: Tensor) -> Tensor:
        """RGB uint8, (height, width, 3), to a map that spans the image: (D, H, W)."""

    def candidates(self, boxes: Tensor, features: Tensor) -> Candidates:
        """Label features that were pooled from that map."""


class GridDetector(Detector):
    """Its regions are the cells, row by row from the top left."""

    def __init__(self, network: GridNetwork, side: int) -> None:
        self.network, self.side, self.feature_width = network, side, network.feature_width

    def __call__(self, image: Tensor) -> Candidates:
        dense = self.network.dense_features(image)
        down, across = (_shares(self.side, length).to(dense.device) for length in dense.shape[1:])
        features = torch.einsum("ih,dhw,jw->ijd", down, dense, across).flatten(0, 1)
        cells = torch.cartesian_prod(*[torch.arange(self.side, dtype=torch.float64)] * 2).flip(1)  # (N N, 2): x, y
        boxes = torch.cat([cells, cells + 1], dim=1) * torch.tensor([image.shape[1], image.shape[0]] * 2) / self.side
        return self.network.candidates(boxes.to(features), features)


def _shares(cells: int, positions: int) -> Tensor:
    """How much of each cell each position covers, (cells, positions). Adaptive pooling would spill over the boxes."""
    edges, starts = torch.arange(cells + 1)[:, None] * positions, torch.arange(positions) * cells
    return (torch.minimum(edges[1:], starts + cells) - torch.maximum(edges[:-1], starts)).clamp(min=0) / positions
