"""RoIPool, res5 and the mean over positions: nine tenths of the network's arithmetic, rearranged to need less.

At dilation 2 a bin meets only bins of its own row and column parity, so a 14x14 crop is four separate 7x7 grids
under an ordinary convolution.
"""

from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract import visual_genome as vg
from regionfeat.extract.convolution import Convolution
from regionfeat.extract.fourier import MOST_GRIDS, SIDE, FourierConvolution
from regionfeat.extract.pooling import pool_windows
from regionfeat.extract.resnet import Bottleneck

ALL_GRIDS, DIAGONAL, OFF_DIAGONAL = (0, 1, 2, 3), (0, 3), (1, 2)

# A CPU is fastest on pieces that stay in its cache; a GPU, on everything at once.
_GRIDS_AT_ONCE = {"cpu": MOST_GRIDS, "cuda": 4 * vg.PROPOSALS_AFTER_NMS}
_WINDOWS_AT_ONCE = {"cpu": 512, "cuda": 8192}
# Every new shape makes the backend plan new kernels, so pieces are padded to few sizes.
_GRID_MULTIPLE = 16

# Raised for one image at a time, when memory runs out.
SHRINKAGE = ContextVar("by how much pieces are made smaller", default=1)


@dataclass(frozen=True)
class Crops:
    """One image's pooled boxes, taken as far as the first 3x3 convolution."""

    blocks: list[Bottleneck]
    reduced: Tensor  # (U, 512), a row per distinct window
    residual: Tensor  # (U, 2048)
    windows: Tensor  # (R, 4, 49), the window at each cell of each grid

    def features(self, rows: Tensor | None = None, grids: tuple[int, ...] = ALL_GRIDS) -> Tensor:
        """The mean of res5's output over the given grids of the given boxes: (rows, 2048) in float32."""
        windows = (self.windows if rows is None else self.windows[rows])[:, grids].flatten(0, 1)
        padded = functional.pad(windows, (0, 0, 0, -len(windows) % _GRID_MULTIPLE))
        means = []
        for piece in padded.split(max(_GRID_MULTIPLE, _GRIDS_AT_ONCE[padded.device.type] // SHRINKAGE.get())):
            outputs = self.blocks[0].finish(_gather_grids(self.reduced, piece), _gather_grids(self.residual, piece))
            for block in self.blocks[1:]:
                outputs = block(outputs)
            means.append(outputs.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1))
        return torch.cat(means)[: len(windows)].float().unflatten(0, (-1, len(grids))).mean(dim=1)


class Res5:
    """Computes in `dtype`. The Fourier form needs a fifth of the arithmetic, and ten times the weights."""

    def __init__(self, state: vg.State, dtype: torch.dtype, fourier: bool) -> None:
        self.dtype = dtype
        self.blocks = []
        for index in range(vg.RESNET.depths[vg.RES5_STAGE]):
            layers = vg.RESNET.block(vg.RES5_STAGE, index)
            self.blocks.append(
                Bottleneck(
                    Convolution(*layers.reduce.folded(state), dtype),
                    (FourierConvolution if fourier else Convolution)(*layers.spatial.folded(state), dtype),
                    Convolution(*layers.expand.folded(state), dtype),
                    Convolution(*layers.shortcut.folded(state), dtype, relu=False) if index == 0 else None,
                )
            )

    def run(self, grids: Tensor) -> Tensor:
        for block in self.blocks:
            grids = block(grids)
        return grids

    def crop(self, feature_map: Tensor, boxes: Tensor) -> Crops:
        """Pool (1, 1024, H, W) over (R, 4), and run the first block's 1x1 steps once per distinct window."""
        cells = feature_map[0].permute(1, 2, 0).to(self.dtype)
        windows, window_of_bin = pool_windows(cells, boxes, vg.STRIDE, vg.POOLED_SIDE)
        step = _WINDOWS_AT_ONCE[windows.device.type] // SHRINKAGE.get()
        windows = functional.pad(windows, (0, 0, 0, -len(windows) % step))
        reduced, residual = (windows.new_empty(len(windows), vg.FEATURE_WIDTH // share) for share in (4, 1))
        for start in range(0, len(windows), step):
            piece = slice(start, start + step)
            begun = self.blocks[0].begin(windows[None, None, piece].permute(0, 3, 1, 2))  # each (1, C, 1, step)
            reduced[piece], residual[piece] = (outputs[0, :, 0].T for outputs in begun)
        grids = window_of_bin.view(-1, SIDE, 2, SIDE, 2).permute(0, 2, 4, 1, 3)
        return Crops(self.blocks, reduced, residual, grids.reshape(len(boxes), len(ALL_GRIDS), SIDE * SIDE))


def _gather_grids(table: Tensor, windows: Tensor) -> Tensor:
    """Rows of `table`, (U, C), laid out as channels-last grids: (G, C, 7, 7)."""
    return table.index_select(0, windows.flatten()).view(-1, SIDE, SIDE, table.shape[1]).permute(0, 3, 1, 2)
