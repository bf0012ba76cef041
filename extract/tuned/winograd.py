"""A 3x3 convolution over a whole map, in tiles of 4x4 that take 36 multiplications in place of 144. For a CPU."""

from functools import cache, lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract.tuned.convolution import Convolution, onednn_linear

_TILE, _PATCH = 4, 6
# With these, and infinity, float32's error stays near the direct form's. The textbook's 1 and 2 triple it.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
_TERMS = _PATCH**2


@cache
def _transforms() -> list[Tensor]:
    """Matrices with tile = Back @ ((Kernel @ taps) * (Forth @ patch)): (36, 36), (36, 9) and (16, 36)."""

    def evaluation(coefficients: int) -> Tensor:  # from a polynomial to its values at the points
        powers = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(coefficients)
        return torch.cat([powers, torch.eye(coefficients, dtype=torch.float64)[-1:]])

    along_one_axis = evaluation(_PATCH).inverse().T, evaluation(3), evaluation(_TILE).T
    return [torch.kron(*[matrix.contiguous()] * 2).float() for matrix in along_one_axis]


class WinogradConvolution:
    """Equals `Convolution` with ReLU on one float32 map, (1, channels, H, W). Every product is oneDNN's."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.forth, kernel, self.back = _transforms()
        spectrum = onednn_linear(kernel, weight.reshape(-1, 9), None).view(-1, weight.shape[1], 1, 1)
        self.products = Convolution(spectrum, bias.new_zeros(len(spectrum)), groups=_TERMS, relu=False)
        self.bias = bias

    def __call__(self, inputs: Tensor) -> Tensor:
        _, channels, height, width = inputs.shape
        sources, places = _tiling(height, width)
        cells = functional.pad(inputs[0].permute(1, 2, 0).reshape(-1, channels), (0, 0, 0, 1))
        spectra = onednn_linear(self.forth, cells.index_select(0, sources).view(_TERMS, -1).T, None)
        spectra = spectra.view(_TERMS, -1, channels).transpose(0, 1).flatten(1)  # (tiles, 36 channels)
        products = self.products(spectra[None, None].permute(0, 3, 1, 2))[0, :, 0].T
        products = products.unflatten(1, (_TERMS, -1)).transpose(0, 1)  # (36, tiles, outputs)
        outputs = onednn_linear(self.back, products.flatten(1).T, None).view(-1, len(self.bias)).index_select(0, places)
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
