"""A 3x3 convolution over a whole map, in tiles of 4x4 that take 36 multiplications in place of 144. For a CPU."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_TILE, _PATCH = 4, 6
# With these, and infinity, float32's error stays near the direct form's. The textbook's 1 and 2 triple it.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
_TERMS_AT_ONCE = 6


def _transforms() -> list[Tensor]:
    """Matrices with tile = Back @ ((Kernel @ taps) * (Forth @ patch)): (36, 36), (36, 9) and (16, 36)."""

    def evaluation(coefficients: int) -> Tensor:  # from a polynomial to its values at the points
        powers = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(coefficients)
        return torch.cat([powers, torch.eye(coefficients, dtype=torch.float64)[-1:]])

    along_one_axis = evaluation(_PATCH).inverse().T, evaluation(3), evaluation(_TILE).T
    return [torch.kron(*[matrix.contiguous()] * 2).float() for matrix in along_one_axis]


class WinogradConvolution:
    """Equals `Convolution` with ReLU on one float32 map, (1, channels, H, W)."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.forth, self.kernel, self.back = _transforms()
        self.taps, self.bias = weight.permute(2, 3, 1, 0).reshape(9, -1), bias  # (9, inputs outputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        _, channels, height, width = inputs.shape
        sources, places = _tiling(height, width)
        cells = functional.pad(inputs[0].permute(1, 2, 0).reshape(-1, channels), (0, 0, 0, 1))
        spectra = (self.forth @ cells.index_select(0, sources).view(_PATCH**2, -1)).view(_PATCH**2, -1, channels)
        products = spectra.new_empty(*spectra.shape[:2], len(self.bias))  # (36, tiles, outputs)
        # Transforming the weights anew costs about what reading them would, at four times the size, from memory.
        for terms, kernel, out in zip(
            *(x.split(_TERMS_AT_ONCE) for x in (spectra, self.kernel, products)), strict=True
        ):
            torch.bmm(terms, (kernel @ self.taps).view(len(terms), channels, -1), out=out)
        outputs = (self.back @ products.flatten(1)).view(-1, len(self.bias)).index_select(0, places)
        return outputs.add_(self.bias).relu_().view(1, height, width, -1).permute(0, 3, 1, 2)


@lru_cache(maxsize=16)
def _tiling(height: int, width: int) -> tuple[Tensor, Tensor]:
    """The cell at each place of each patch, (36 tiles), and each cell's place among the outputs, (16 tiles).

    The cell after the last is the border's zero.
    """
    cells = torch.arange(height * width).view(height, width)
    cells = functional.pad(cells, (1, 1 + -width % _TILE, 1, 1 + -height % _TILE), value=height * width)
    patches = cells.unfold(0, _PATCH, _TILE).unfold(1, _PATCH, _TILE).permute(2, 3, 0, 1)  # (6, 6, rows, columns)
    return patches.flatten(), patches[1:-1, 1:-1].flatten().argsort()[: height * width]
