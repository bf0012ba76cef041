"""RoIPool that computes each distinct window once. An image's 58,800 bins hold about a quarter as many."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BOXES_AT_ONCE = 100  # torchvision takes 1.6 MB for each


def pool_windows(cells: Tensor, boxes: Tensor, stride: int, side: int) -> tuple[Tensor, Tensor]:
    """Max-pool a feature map, (H, W, C), over `side` x `side` bins of each box, (R, 4).

    Returns the distinct windows' maxima, (U, C), and each bin's window, (R, side, side). Indexing the first with
    the second gives torchvision's RoIPool exactly.
    """
    return (_pool_distinct if cells.is_cpu else _pool_every_bin)(cells, boxes, stride, side)


def _pool_every_bin(cells: Tensor, boxes: Tensor, stride: int, side: int) -> tuple[Tensor, Tensor]:
    """A GPU repeats the arithmetic sooner than the host could find what is repeated."""
    from torchvision.ops import roi_pool

    rois = torch.nn.functional.pad(boxes, (1, 0))  # in float32, like the cells, or they would be rounded
    maps, bins = (
        cells.permute(2, 0, 1)[None].float().contiguous(),
        cells.new_empty(len(boxes), side, side, cells.shape[2]),
    )
    for some, pooled in zip(rois.split(_BOXES_AT_ONCE), bins.split(_BOXES_AT_ONCE), strict=True):
        pooled.copy_(roi_pool(maps, some, side, 1 / stride).permute(0, 2, 3, 1))
    windows = bins.flatten(0, 2)
    return windows, torch.arange(len(windows), device=cells.device).view(-1, side, side)


def _pool_distinct(cells: Tensor, boxes: Tensor, stride: int, side: int) -> tuple[Tensor, Tensor]:
    height, width, channels = cells.shape
    corners = np.floor(boxes.numpy().astype(np.float64) / stride + 0.5).astype(np.int64)
    tops, heights = _bins(corners[:, 1], corners[:, 3], side, height)
    lefts, widths = _bins(corners[:, 0], corners[:, 2], side, width)
    tallest, widest = int(heights.max(initial=0)), int(widths.max(initial=0))

    # A window's code sorts by its size, then its position. Code 0 stands for all empty windows.
    sizes = heights[:, :, None] * (widest + 1) + widths[:, None, :]  # (R, side, side)
    codes = (sizes * height + tops[:, :, None]) * width + lefts[:, None, :]
    codes[(heights == 0)[:, :, None] | (widths == 0)[:, None, :]] = 0
    distinct, window_of_bin = np.unique(codes, return_inverse=True)
    window_sizes, positions = np.divmod(distinct, height * width)
    starts = np.searchsorted(window_sizes, np.arange((tallest + 1) * (widest + 1) + 1)).tolist()
    origins = torch.from_numpy(positions)

    # Running maxima over the flattened map. Entries that wrap round a row's end belong to no window.
    maxima = cells.new_empty(len(distinct), channels)
    maxima[: starts[1]] = 0
    tall = cells.reshape(-1, channels)
    for rows in range(1, tallest + 1):
        table = tall = tall if rows == 1 else torch.maximum(tall[:-width], tall[width:])
        for columns in range(1, widest + 1):
            table = table if columns == 1 else torch.maximum(table[:-1], table[1:])
            size = rows * (widest + 1) + columns
            windows = slice(starts[size], starts[size + 1])
            torch.index_select(table, 0, origins[windows], out=maxima[windows])
    return maxima, torch.from_numpy(window_of_bin.reshape(codes.shape))


def _bins(
    first: NDArray[np.int64], last: NDArray[np.int64], side: int, limit: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each bin's first cell and length along one axis, both (R, side)."""
    # Float32 on purpose: its rounding decides some bin edges in Caffe and torchvision.
    step = np.maximum(last - first + 1, 1).astype(np.float32) / np.float32(side)
    edges = step[:, None] * np.arange(side + 1, dtype=np.float32)
    starts = (np.floor(edges[:, :-1]).astype(np.int64) + first[:, None]).clip(0, limit)
    ends = (np.ceil(edges[:, 1:]).astype(np.int64) + first[:, None]).clip(0, limit)
    return starts, ends - starts
