"""res5 in 8-bit integers. Each image sets its own ranges, so that its result depends on no other."""

import torch
from torch import Tensor

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.resnet import Bottleneck
from regionfeat.extract.tuned.convolution import Integers, QuantisedConvolution
from regionfeat.extract.tuned.pooling import pool_windows
from regionfeat.extract.tuned.res5 import Crops, Pieces, begin_crops, gather_grids, grids_of

_TOP = 255
_PIECES = Pieces(12, 12)  # one size only: for another, oneDNN may repack the weights at every call
_HEADROOM = 1.5  # over the largest value in the sample
_TOLERATED_EXCESS = 2.0  # Clipping a rare value by up to this factor hardly moves a feature.


class RoundingError(Exception):
    """This image has to be computed in float32."""


class QuantisedRes5:
    def __init__(self, state: faster_rcnn.State) -> None:
        self.layers = [
            [
                QuantisedConvolution(*layer.folded(state))
                for layer in faster_rcnn.RESNET.block(faster_rcnn.RES5_STAGE, index)[: 3 + (not index)]
            ]
            for index in range(faster_rcnn.RESNET.depths[faster_rcnn.RES5_STAGE])
        ]

    def crop(self, feature_map: Tensor, boxes: Tensor) -> Crops:
        """As `Res5.crop`. It, and the result's `features`, may raise `RoundingError`."""
        cells = feature_map[0].permute(1, 2, 0)
        unit = _unit(float(cells.max()), _TOP)
        windows, window_of_bin = pool_windows(
            (cells / unit).round_().to(torch.uint8), boxes, faster_rcnn.STRIDE, faster_rcnn.POOLED_SIDE
        )
        grids = grids_of(window_of_bin)

        blocks, stream = [], _Range(unit)
        for reduce, spatial, expand, *shortcuts in self.layers:
            shortcut = _Ranged(shortcuts[0], stream, relu=False) if shortcuts else None
            reduced = _Ranged(reduce, stream)
            mixed = _Ranged(spatial, reduced)
            stream = _Ranged(expand, mixed, added=shortcut or stream)
            blocks.append(Bottleneck(reduced, mixed, stream, shortcut))
        # Boxes from the weakest inputs to the strongest.
        order = windows.amax(dim=1)[grids[:, 0]].amax(dim=1).argsort(stable=True)
        sample = gather_grids(windows, grids[order[torch.linspace(0, len(order) - 1, _PIECES.most).long()], 0])
        for block in blocks:
            sample = block(sample)
        return begin_crops(blocks, windows, grids, _PIECES, stream.unit)


class _Range:
    """An integer q stands for (q - zero) * unit."""

    def __init__(self, unit: float = 0.0, zero: int = 0) -> None:
        self.unit, self.zero = unit, zero

    def of(self, values: Tensor) -> Integers:
        return Integers(values, self.unit, self.zero)


class _Ranged(_Range):
    """A layer for one image. Its first input decides the range of its outputs."""

    def __init__(
        self, layer: QuantisedConvolution, source: _Range, added: _Range | None = None, relu: bool = True
    ) -> None:
        super().__init__(zero=0 if relu else 128)
        self.layer, self.source, self.added, self.relu = layer, source, added, relu

    def __call__(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        given = self.source.of(inputs)
        addend = self.added.of(residual) if self.added and residual is not None else None
        if not self.unit:
            exact = self.layer.unrounded(given)
            if addend:
                exact += (addend.values.float() - addend.zero) * addend.unit
            self.unit = _unit(_HEADROOM * self._largest(exact), _TOP - self.zero)
            return exact.div_(self.unit).add_(self.zero + 0.5).clamp_(min=0).to(torch.uint8)
        outputs = self.layer(given, self.unit, self.zero, addend)
        clipped = outputs.permute(0, 2, 3, 1).max() == _TOP or (self.zero and outputs.permute(0, 2, 3, 1).min() == 0)
        # The residual has been overwritten by now, but it was within its own range.
        if clipped and self._largest(self.layer.unrounded(given)) > _TOLERATED_EXCESS * self.unit * (_TOP - self.zero):
            raise RoundingError
        return outputs

    def _largest(self, exact: Tensor) -> float:
        return float((exact if self.relu else exact.abs()).permute(0, 2, 3, 1).max())


def _unit(largest: float, steps: int) -> float:
    if not largest < torch.inf:
        raise RoundingError
    return largest / steps if largest > 0 else 1.0
