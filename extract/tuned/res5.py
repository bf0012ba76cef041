"""RoIPool, res5 and the mean over positions: nine tenths of the network's arithmetic, rearranged to need less.

At dilation 2 a bin meets only bins of its own row and column parity, so a 14x14 crop is four separate 7x7 grids
under an ordinary convolution.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.resnet import Bottleneck
from regionfeat.extract.tuned.convolution import Convolution
from regionfeat.extract.tuned.fourier import MOST_GRIDS, SIDE, FourierConvolution
from regionfeat.extract.tuned.pooling import pool_windows

ALL_GRIDS = (0, 1, 2, 3)


class Pieces(NamedTuple):
    """Every new shape makes the backend plan new kernels, so a layer is given its grids in few different counts."""

    most: int
    multiple: int

    def split(self, rows: Tensor, per_grid: int = 1) -> list[Tensor]:
        """The last is padded with zeros."""
        multiple = self.multiple * per_grid
        *whole, rest = rows.split(max(1, self.most // self.multiple // SHRINKAGE.get()) * multiple)
        return [*whole, functional.pad(rest, (0, 0, 0, -len(rest) % multiple))]


# A CPU is fastest on pieces that stay in its cache; a GPU, on everything at once.
_PIECES = {"cpu": Pieces(MOST_GRIDS, 8), "cuda": Pieces(4 * faster_rcnn.PROPOSALS_AFTER_NMS, 16)}

# Raised for one image at a time, when memory runs out.
SHRINKAGE = ContextVar("by how much pieces are made smaller", default=1)


@dataclass(frozen=True)
class Crops:
    """One image's pooled boxes, taken as far as the first 3x3 convolution."""

    blocks: list[Bottleneck]
    reduced: Tensor  # (U, 512), a row per distinct window
    residual: Tensor  # (U, 2048)
    windows: Tensor  # (R, 4, 49), the window at each cell of each grid
    pieces: Pieces
    unit: float  # what a 1 in the last block's output stands for

    def features(self, rows: Tensor | None = None, grids: tuple[int, ...] = ALL_GRIDS) -> Tensor:
        """The mean of res5's output over the given grids of the given boxes: (rows, 2048) in float32."""
        windows = self.windows if rows is None else self.windows[rows]
        windows = (windows if grids == ALL_GRIDS else windows[:, grids]).flatten(0, 1)
        means = []
        for piece in self.pieces.split(windows):
            outputs = self.blocks[0].finish(gather_grids(self.reduced, piece), gather_grids(self.residual, piece))
            for block in self.blocks[1:]:
                outputs = block(outputs)
            means.append(_mean_over_cells(outputs))
        return torch.cat(means)[: len(windows)].unflatten(0, (-1, len(grids))).mean(dim=1) * self.unit


class Res5:
    """Computes in `dtype`. The Fourier form needs a fifth of the arithmetic, and ten times the weights."""

    def __init__(self, state: faster_rcnn.State, dtype: torch.dtype, fourier: bool) -> None:
        self.dtype = dtype
        self.blocks = []
        for index in range(faster_rcnn.RESNET.depths[faster_rcnn.RES5_STAGE]):
            layers = faster_rcnn.RESNET.block(faster_rcnn.RES5_STAGE, index)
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
        """Pool (1, 1024, H, W) over (R, 4)."""
        cells = feature_map[0].permute(1, 2, 0).to(self.dtype)
        windows, window_of_bin = pool_windows(cells, boxes, faster_rcnn.STRIDE, faster_rcnn.POOLED_SIDE)
        return begin_crops(self.blocks, windows, grids_of(window_of_bin), _PIECES[windows.device.type])


def grids_of(bins: Tensor) -> Tensor:
    """(R, 14, 14) as (R, 4, 49)."""
    return bins.view(-1, SIDE, 2, SIDE, 2).permute(0, 2, 4, 1, 3).reshape(len(bins), len(ALL_GRIDS), SIDE * SIDE)


def begin_crops(blocks: list[Bottleneck], windows: Tensor, grids: Tensor, pieces: Pieces, unit: float = 1.0) -> Crops:
    """Run the first block's 1x1 steps once per distinct window, (U, 1024). They go through in the shape of grids."""
    tables, start = [windows.new_empty(len(windows), faster_rcnn.FEATURE_WIDTH // share) for share in (4, 1)], 0
    for piece in pieces.split(windows, per_grid=SIDE * SIDE):
        for table, outputs in zip(tables, blocks[0].begin(_as_grids(piece)), strict=True):
            table[start : start + len(piece)] = outputs.permute(0, 2, 3, 1).flatten(0, 2)[: len(table) - start]
        start += len(piece)
    return Crops(blocks, tables[0], tables[1], grids, pieces, unit)


def _as_grids(rows: Tensor) -> Tensor:
    return rows.view(-1, SIDE, SIDE, rows.shape[1]).permute(0, 3, 1, 2)


def gather_grids(table: Tensor, windows: Tensor) -> Tensor:
    """Rows of `table`, (U, C), laid out as channels-last grids: (G, C, 7, 7)."""
    return _as_grids(table.index_select(0, windows.flatten()))


def _mean_over_cells(grids: Tensor) -> Tensor:
    """(G, C, 7, 7) to float32 (G, C). A sum in the narrowest type that holds it is several times quicker."""
    cells = grids.permute(0, 2, 3, 1).flatten(1, 2)
    return cells.sum(dim=1, dtype=None if cells.is_floating_point() else torch.int16).float() / SIDE**2
