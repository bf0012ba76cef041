"""One convolution for inference, with its bias, residual and ReLU in a single pass where the processor allows.

This is the only module that calls private torch operators. They are the ones that `torch.compile` emits for
frozen CPU models; calling them directly needs no C++ compiler and no compilation for each image size.
"""

import platform

import torch
from torch import Tensor
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def cpu_has_bfloat16() -> bool:
    """Whether bfloat16 convolutions run at all. Whether they are fast is another matter."""
    return _HAS_ONEDNN and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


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
        self.fused = _HAS_ONEDNN and weight.device.type == "cpu"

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
        if not self.weight.is_mkldnn:  # The best packing depends on the input, so the first one decides.
            self.weight = onednn._reorder_convolution_weight(self.weight, *geometry, list(inputs.shape))
        activation = "relu" if self.relu else "none"
        if residual is None:
            return onednn._convolution_pointwise(inputs, self.weight, self.bias, *geometry, activation, [], "")
        return onednn._convolution_pointwise_.binary(
            residual, inputs, self.weight, self.rounded_bias, *geometry, "add", None, activation, [], ""
        )
