"""Boxes between an image and its resized copy, such that a stored box pools the same cells when it is given back."""

from typing import NamedTuple

import torch
from torch import Tensor

_NUDGE = 2.0**-20  # a few steps of float32


class Scaling(NamedTuple):
    original: tuple[int, int]  # height and width
    resized: tuple[int, int]
    stride: int

    def to_resized(self, boxes: Tensor) -> Tensor:
        return _scaled(boxes, self.original, self.resized)

    def to_original(self, proposals: Tensor) -> Tensor:
        boxes = _scaled(proposals, self.resized, self.original)
        # Rounding there and back could carry a corner into the next cell.
        cells, cells_back = (
            (corners.double() / self.stride + 0.5).floor() for corners in (proposals, self.to_resized(boxes))
        )
        return boxes * (1 + _NUDGE * (cells - cells_back).float())


def _scaled(boxes: Tensor, source: tuple[int, int], target: tuple[int, int]) -> Tensor:
    """Multiplies first and in float64, so that the image's edge goes exactly to the other's."""
    x1, y1, x2, y2 = (boxes[:, n].double() * target[1 - n % 2] / source[1 - n % 2] for n in range(4))
    return torch.stack([x1, y1, x2, y2], dim=1).float()
