"""One convolution for inference, with its bias, residual and ReLU in a single pass where the processor allows.

This is the only module that calls private torch operators. They are the ones that `torch.compile` emits for
frozen CPU models; calling them directly needs no C++ compiler and no compilation for each image size.
"""

import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
_layouts: dict[tuple[object, ...], bytes] = {}  # that oneDNN wants for a layer and an input, by their shapes


def cpu_has_bfloat16() -> bool:
    """Whether bfloat16 convolutions run at all. Whether they are fast is another matter."""
    return HAS_ONEDNN and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def cpu_has_int8() -> bool:
    """Whether 8-bit convolutions are right. Without VNNI, pairs of products are clipped to 16 bits."""
    if not HAS_ONEDNN:
        return False
    inputs = torch.full((1, 4, 4, 64), 255, dtype=torch.uint8).permute(0, 3, 1, 2)
    sums = QuantisedConvolution(torch.ones(64, 64, 1, 1), torch.zeros(64)).unrounded(Integers(inputs, 1.0))
    return bool((sums - 64 * 255).abs().max() < 1)


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear` without a gradient. `weight` is contiguous, or its transpose is."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def linear_layer(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """For inference on any number of rows. On AMD's processors, oneDNN's is twice as fast as torch's own."""
    if HAS_ONEDNN and weight.is_cpu:
        return partial(onednn_linear, weight=weight.T.contiguous().T, bias=bias)  # It reads columns fastest.
    return partial(functional.linear, weight=weight, bias=bias)


class Convolution:
    """Pads by half its kernel. Takes and returns channels-last tensors of type `dtype`, on its weight's device."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        dtype: torch.dtype = torch.float32,
        *,
        stride: int = 1,
        groups: int = 1,
        relu: bool = True,
    ) -> None:
        self.weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        # A bias's rounding error does not average out over positions, so it is spared where the operator allows.
        self.bias, self.rounded_bias = bias, bias.to(dtype)
        self.relu = relu
        self.padding, self.stride, self.groups = [weight.shape[-1] // 2] * 2, [stride] * 2, groups
        self.fused = HAS_ONEDNN and weight.device.type == "cpu"
        self._packings: dict[bytes, Tensor] = {}  # of the weight, by layout

    def __call__(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """Convolve, add `residual` if given, and apply the ReLU. The residual's memory may be overwritten."""
        if not self.fused:
            outputs = functional.conv2d(
                inputs, self.weight, self.rounded_bias, self.stride, self.padding, groups=self.groups
            )
            if residual is not None:
                outputs += residual
            return outputs.relu_() if self.relu else outputs

        onednn = torch.ops.mkldnn
        geometry = (self.padding, self.stride, [1, 1], self.groups)
        weight = self._packed(geometry, inputs.shape)
        activation = "relu" if self.relu else "none"
        if residual is None:
            return onednn._convolution_pointwise(inputs, weight, self.bias, *geometry, activation, [], "")
        return onednn._convolution_pointwise_.binary(
            residual, inputs, weight, self.rounded_bias, *geometry, "add", None, activation, [], ""
        )

    def _packed(self, geometry: tuple[Any, ...], shape: torch.Size) -> Tensor:
        """The best layout depends on the input's shape, and oneDNN converts from another one slowly, at every call."""
        problem = self.weight.dtype, self.weight.shape, self.stride[0], shape
        if (weight := self._packings.get(_layouts.get(problem, b""))) is None:
            onednn = torch.ops.mkldnn
            self.weight = weight = onednn._reorder_convolution_weight(self.weight.to_dense(), *geometry, shape)
            _layouts[problem] = bytes(onednn._get_mkldnn_serialized_md(weight).tolist())
            # The one before is kept too, since photos' sizes often alternate between two.
            self._packings = dict([*self._packings.items()][-1:]) | {_layouts[problem]: weight}
        return weight


class Integers(NamedTuple):
    """A channels-last uint8 tensor that stands for (values - zero) * unit."""

    values: Tensor
    unit: float
    zero: int = 0


class QuantisedConvolution:
    """On a CPU, with 8-bit weights that have a scale for each output channel. Its inputs are not negative."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.units = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-20) / 127
        self.weight = (weight / self.units.view(-1, 1, 1, 1)).round_().to(torch.int8)
        self.zeros, self.bias = torch.zeros(len(weight), dtype=torch.long), bias
        self.geometry = ([1, 1], [weight.shape[-1] // 2] * 2, [1, 1], 1)

    def __call__(self, inputs: Integers, unit: float, zero: int = 0, residual: Integers | None = None) -> Tensor:
        """Rounded to `unit` and `zero`, so a `zero` of 0 is a ReLU. The residual's memory is overwritten."""
        onednn, operands, output = torch.ops.onednn, self._operands(inputs), (unit, zero, None)
        if residual is None:
            return onednn.qconv_pointwise(*operands, self.bias, *self.geometry, *output, "none", [], "")
        addition: tuple[Any, ...] = (residual.unit, residual.zero, "sum", 1.0, "none", [], "")
        return onednn.qconv2d_pointwise.binary(
            *operands, residual.values, self.bias, *self.geometry, *output, *addition
        )

    def unrounded(self, inputs: Integers) -> Tensor:
        output: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], "")
        return torch.ops.onednn.qconv_pointwise(*self._operands(inputs), self.bias, *self.geometry, *output)

    def _operands(self, inputs: Integers) -> tuple[Any, ...]:
        if not (weight := self.weight).is_mkldnn:
            self.weight = torch.ops.onednn.qconv_prepack(
                weight, self.units, 1.0, 0, *self.geometry, inputs.values.shape
            )
        return *inputs, self.weight, self.units, self.zeros
