"""ResNets for inference, built from a checkpoint's tensors. Both detectors use them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract.tuned.convolution import HAS_ONEDNN, Convolution
from regionfeat.extract.tuned.winograd import WinogradConvolution

IMAGENET_MEANS, IMAGENET_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of RGB from 0 to 1

_NORM_EPSILON = 1e-5
_LEAST_WINOGRAD_WIDTH = 256


class Layer(NamedTuple):
    """A convolution and its frozen batch norm, by their names in the checkpoint."""

    convolution: str
    norm: str

    def folded(self, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one convolution that equals the two."""
        scale = state[f"{self.norm}.weight"] * (state[f"{self.norm}.running_var"] + _NORM_EPSILON).rsqrt()
        bias = state[f"{self.norm}.bias"] - state[f"{self.norm}.running_mean"] * scale
        return state[f"{self.convolution}.weight"] * scale.view(-1, 1, 1, 1), bias


class BlockLayers(NamedTuple):
    """Only a stage's first block has its shortcut."""

    reduce: Layer
    spatial: Layer
    expand: Layer
    shortcut: Layer


class Layout(NamedTuple):
    """A ResNet's shape and names. `block` takes a stage and a block number, both from 0."""

    depths: tuple[int, ...]
    stem: Layer
    block: Callable[[int, int], BlockLayers]
    stride_in_1x1: bool = False  # rather than in the 3x3
    caffe_pool: bool = False  # The stem's pool rounds up, rather than pads.

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, outputs, inputs, side in self._layers():
            shapes[f"{layer.convolution}.weight"] = (outputs, inputs, side, side)
            for field in ("weight", "bias", "running_mean", "running_var"):
                shapes[f"{layer.norm}.{field}"] = (outputs,)
        return shapes

    def _layers(self) -> Iterator[tuple[Layer, int, int, int]]:
        inputs = 64
        yield self.stem, inputs, 3, 7
        for stage, depth in enumerate(self.depths):
            middle = 64 * 2**stage
            yield self.block(stage, 0).shortcut, 4 * middle, inputs, 1
            for index in range(depth):
                layers = self.block(stage, index)
                yield layers.reduce, middle, inputs, 1
                yield layers.spatial, middle, middle, 3
                yield layers.expand, 4 * middle, middle, 1
                inputs = 4 * middle


@dataclass(frozen=True)
class Bottleneck:
    """relu(expand(spatial(reduce(x))) + shortcut(x)). A block without a shortcut overwrites its input."""

    reduce: Callable[[Tensor], Tensor]
    spatial: Callable[[Tensor], Tensor]
    expand: Callable[[Tensor, Tensor], Tensor]
    shortcut: Callable[[Tensor], Tensor] | None

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.finish(*self.begin(inputs))

    def begin(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The two 1x1 steps, which see one position at a time."""
        return self.reduce(inputs), self.shortcut(inputs) if self.shortcut else inputs

    def finish(self, reduced: Tensor, residual: Tensor) -> Tensor:
        return self.expand(self.spatial(reduced), residual)


def spatial_convolution(weight: Tensor, bias: Tensor, stride: int = 1) -> Callable[[Tensor], Tensor]:
    """A 3x3 layer with ReLU on a whole map. A narrow one would lose more in transforms than it gains."""
    if HAS_ONEDNN and weight.is_cpu and stride == 1 and weight.shape[1] >= _LEAST_WINOGRAD_WIDTH:
        return WinogradConvolution(weight, bias)
    return Convolution(weight, bias, stride=stride)


def every_second_cell(maps: Tensor) -> Tensor:
    return maps[:, :, ::2, ::2].clone(memory_format=torch.channels_last)


class Trunk:
    """The stem and the first `stages` stages, in float32."""

    def __init__(self, state: Mapping[str, Tensor], layout: Layout, stages: int) -> None:
        def convolution(layer: Layer, stride: int = 1, relu: bool = True) -> Convolution:
            return Convolution(*layer.folded(state), stride=stride, relu=relu)

        self.caffe = layout.caffe_pool
        self.stem = convolution(layout.stem, stride=2)
        self.blocks = []
        for stage in range(stages):
            for index in range(depth := layout.depths[stage]):
                layers = layout.block(stage, index)
                # A stride in the next stage's 1x1 layers reads one cell in four, so only those are computed.
                halves = (
                    (index == depth - 1 and stage < stages - 1) if layout.stride_in_1x1 else (index == 0 and stage > 0)
                )
                stride = 2 if halves else 1
                if index == 0:
                    shortcut: Callable[[Tensor], Tensor] | None = convolution(layers.shortcut, stride, relu=False)
                else:
                    shortcut = every_second_cell if halves else None
                # The last stage has too few cells to repay Winograd's larger weights.
                kind = spatial_convolution if stage < len(layout.depths) - 1 else Convolution
                spatial = kind(*layers.spatial.folded(state), stride=stride)
                self.blocks.append(
                    Bottleneck(convolution(layers.reduce), spatial, convolution(layers.expand), shortcut)
                )

    def __call__(self, pixels: Tensor) -> Tensor:
        """(1, 3, H, W) gives a channels-last feature map."""
        outputs = self.stem(pixels.contiguous(memory_format=torch.channels_last))
        outputs = functional.max_pool2d(outputs, 3, stride=2, padding=0 if self.caffe else 1, ceil_mode=self.caffe)
        for block in self.blocks:
            outputs = block(outputs)
        return outputs
