"""A 3x3 convolution over 7x7 grids with 94 multiplications per channel pair, where the direct form takes 441.

One ring of zeros serves both sides of a 7-wide grid, so the padded convolution is a cyclic one on 8x8 and the
Fourier transform diagonalises it. The transform is orthogonal, so unlike Winograd's it is safe in bfloat16.
"""

import itertools
import math

import torch
from torch import Tensor

from regionfeat.extract.tuned.convolution import Convolution

SIDE = 7
# The products always take this many grids. Another count could mean packing their large weights again.
MOST_GRIDS = 48

_PERIOD = SIDE + 1


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Matrices with outputs = Back @ ((Kernel @ taps) * (Forth @ inputs)): (T, 49), (T, 9) and (49, T).

    A frequency and its mirror image contribute cos(a + b - c) for the phases a, b, c of an output, a tap and an
    input. That is 4/3 of the sum of cos(a + s) cos(b + s) cos(c + 2s) over s = 0, 120 and 240 degrees: three real
    products. The four frequencies that are their own mirror image need one.
    """
    cells = torch.cartesian_prod(*[torch.arange(SIDE, dtype=torch.float64)] * 2)
    taps = torch.cartesian_prod(*[torch.arange(-1, 2, dtype=torch.float64)] * 2)
    forth, kernel, back = [], [], []
    for frequency in itertools.product(range(_PERIOD), repeat=2):
        mirror = tuple(-component % _PERIOD for component in frequency)
        if mirror < frequency:
            continue
        radians = torch.tensor(frequency, dtype=torch.float64) * (2 * math.pi / _PERIOD)
        shifts, gain = (1, 1.0) if mirror == frequency else (3, 2 * 4 / 3)
        for shift in (2 * math.pi * third / 3 for third in range(shifts)):
            forth.append(torch.cos(cells @ radians + 2 * shift))
            kernel.append(torch.cos(taps @ radians + shift) * gain / _PERIOD**2)
            back.append(torch.cos(cells @ radians + shift))
    return torch.stack(forth).float(), torch.stack(kernel).float(), torch.stack(back, dim=1).float()


class FourierConvolution:
    """Equals `Convolution` with ReLU on (up to MOST_GRIDS, channels, 7, 7). Takes float32 weights."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        forth, kernel, back = _transforms()
        outputs, inputs = weight.shape[:2]
        self.terms = len(kernel)
        taps, spectrum = (
            weight.reshape(-1, 9).T.contiguous(),
            weight.new_empty(self.terms, outputs * inputs, dtype=dtype),
        )
        for rows, kernels in zip(spectrum.split(4), kernel.split(4), strict=True):
            rows.copy_(kernels @ taps)  # a few at a time, so that they are never all in float32
        biases = bias.new_zeros(self.terms, outputs)
        biases[0] = bias  # the first term is the constant one
        self.forth, self.back = forth.to(dtype), back.to(dtype)
        self.products = Convolution(
            spectrum.view(-1, inputs, 1, 1), biases.flatten(), dtype, groups=self.terms, relu=False
        )

    def __call__(self, grids: Tensor) -> Tensor:
        count = len(grids)
        cells = grids.permute(0, 2, 3, 1).reshape(count, SIDE * SIDE, -1)
        spectra = cells.new_empty(MOST_GRIDS, self.terms, cells.shape[2])
        torch.bmm(self.forth.expand(count, -1, -1), cells, out=spectra[:count])
        spectra[count:] = 0
        spectra = self.products(spectra.view(1, 1, MOST_GRIDS, -1).permute(0, 3, 1, 2))
        spectra = spectra.permute(0, 2, 3, 1).reshape(MOST_GRIDS, self.terms, -1)[:count]  # (grids, T, outputs)
        cells = torch.bmm(self.back.expand(count, -1, -1), spectra).relu_()
        return cells.view(count, SIDE, SIDE, -1).permute(0, 3, 1, 2)
