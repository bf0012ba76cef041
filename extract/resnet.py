"""ResNets for inference, built from a checkpoint's tensors. Both detectors use them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract.convolution import Convolution

IMAGENET_MEANS, IMAGENET_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of RGB from 0 to 1

_NORM_EPSILON = 1e-5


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

    reduce: Convolution
    spatial: Callable[[Tensor], Tensor]
    expand: Convolution
    shortcut: Convolution | None

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.finish(*self.begin(inputs))

    def begin(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The two 1x1 steps, which see one position at a time."""
        return self.reduce(inputs), self.shortcut(inputs) if self.shortcut else inputs

    def finish(self, reduced: Tensor, residual: Tensor) -> Tensor:
        return self.expand(self.spatial(reduced), residual)


class Trunk:
    """The stem and the first `stages` stages, in float32."""

    def __init__(self, state: Mapping[str, Tensor], layout: Layout, stages: int) -> None:
        def convolution(layer: Layer, stride: int = 1, relu: bool = True) -> Convolution:
            return Convolution(*layer.folded(state), stride=stride, relu=relu)

        self.caffe = layout.caffe_pool
        self.stem = convolution(layout.stem, stride=2)
        self.blocks = []
        for stage in range(stages):
            for index in range(layout.depths[stage]):
                layers, stride = layout.block(stage, index), 2 if stage > 0 and index == 0 else 1
                self.blocks.append(
                    Bottleneck(
                        convolution(layers.reduce, stride if layout.stride_in_1x1 else 1),
                        convolution(layers.spatial, 1 if layout.stride_in_1x1 else stride),
                        convolution(layers.expand),
                        convolution(layers.shortcut, stride, relu=False) if index == 0 else None,
                    )
                )

    def __call__(self, pixels: Tensor) -> Tensor:
        """(1, 3, H, W) gives a channels-last feature map."""
        outputs = self.stem(pixels.contiguous(memory_format=torch.channels_last))
        outputs = functional.max_pool2d(outputs, 3, stride=2, padding=0 if self.caffe else 1, ceil_mode=self.caffe)
        for block in self.blocks:
            outputs = block(outputs)
        return outputs
