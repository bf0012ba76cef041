"""RoIPool, res5 and the mean over positions: nine tenths of the network's arithmetic, rearranged to need less."""

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract import visual_genome as vg
from regionfeat.extract.convolution import Convolution
from regionfeat.extract.fourier import SIDE, FourierConvolution
from regionfeat.extract.pooling import pool_windows
from regionfeat.extract.resnet import Bottleneck

# A CPU is fastest on pieces that stay in its cache; a GPU, on everything at once.
_REGIONS_AT_ONCE = {"cpu": 20, "cuda": vg.PROPOSALS_AFTER_NMS}
_WINDOWS_AT_ONCE = {"cpu": 512, "cuda": 8192}


class Res5:
    """Turns a feature map and boxes into one feature per box, computing in `dtype`."""

    def __init__(self, state: vg.State, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.blocks = [self._block(state, index) for index in range(vg.RESNET.depths[vg.RES5_STAGE])]

    def _block(self, state: vg.State, index: int) -> Bottleneck:
        layers = vg.RESNET.block(vg.RES5_STAGE, index)
        # The Fourier form trades arithmetic for memory traffic, which pays only where arithmetic is scarce.
        spatial = FourierConvolution if state[vg.ANCHORS].device.type == "cpu" else Convolution
        return Bottleneck(
            Convolution(*layers.reduce.folded(state), self.dtype),
            spatial(*layers.spatial.folded(state), self.dtype),
            Convolution(*layers.expand.folded(state), self.dtype),
            Convolution(*layers.shortcut.folded(state), self.dtype, relu=False) if index == 0 else None,
        )

    def __call__(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """(1, 1024, H, W) and (R, 4) give (R, 2048) in float32."""
        cells = feature_map[0].permute(1, 2, 0).to(self.dtype)
        windows, window_of_bin = pool_windows(cells, boxes, vg.STRIDE, vg.POOLED_SIDE)
        reduced, residual = self._begin(windows)
        # At dilation 2 a bin meets only bins of its own row and column parity, so a 14x14 crop is four separate
        # 7x7 grids under an ordinary convolution.
        grids = window_of_bin.view(-1, SIDE, 2, SIDE, 2).permute(0, 2, 4, 1, 3)  # (R, 2, 2, 7, 7)
        features = []
        for chunk in grids.split(_REGIONS_AT_ONCE[boxes.device.type]):
            outputs = self.blocks[0].finish(_gather_grids(reduced, chunk), _gather_grids(residual, chunk))
            for block in self.blocks[1:]:
                outputs = block(outputs)
            positions = outputs.permute(0, 2, 3, 1).reshape(len(chunk), vg.POOLED_SIDE**2, -1)
            features.append(positions.mean(dim=1, dtype=torch.float32))
        return torch.cat(features)

    def _begin(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The first block's 1x1 steps, once per distinct window: (U, 1024) gives (U, 512) and (U, 2048)."""
        step = _WINDOWS_AT_ONCE[windows.device.type]
        # Whole pieces only, since every new shape makes the backend plan a new kernel.
        windows = functional.pad(windows, (0, 0, 0, -len(windows) % step))
        reduced, residual = (windows.new_empty(len(windows), vg.FEATURE_WIDTH // share) for share in (4, 1))
        for start in range(0, len(windows), step):
            piece = slice(start, start + step)
            begun = self.blocks[0].begin(windows[None, None, piece].permute(0, 3, 1, 2))  # each (1, C, 1, step)
            reduced[piece], residual[piece] = (outputs[0, :, 0].T for outputs in begun)
        return reduced, residual


def _gather_grids(table: Tensor, grids: Tensor) -> Tensor:
    """Rows of `table`, (U, C), laid out as channels-last grids: (4 R, C, 7, 7)."""
    return table.index_select(0, grids.flatten()).view(-1, SIDE, SIDE, table.shape[1]).permute(0, 3, 1, 2)
