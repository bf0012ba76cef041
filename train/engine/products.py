"""float32 matrix products through oneDNN. On AMD's processors torch's own, which are MKL's, are half as fast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from regionfeat.extract.tuned.convolution import onednn_linear

_MM, _ADDMM = torch.ops.aten.mm.default, torch.ops.aten.addmm.default
_LEAST_MULTIPLICATIONS = 1 << 22  # Below this, planning a kernel for a new shape costs more than it saves.
_FEW_ROWS = 256


class OneDnnProducts(TorchDispatchMode):
    """Within the block, in this thread, for every layer and for its gradients."""

    def __torch_dispatch__(
        self, operator: Callable[..., Any], _: object, arguments: Any = (), named: Any = None
    ) -> Any:
        if not named and (operator is _MM or operator is _ADDMM):
            *added, left, right = arguments
            are_plain = all(
                side.dtype == torch.float32 and side.is_cpu and side.layout == torch.strided for side in arguments
            )
            if are_plain and left.numel() * right.shape[1] >= _LEAST_MULTIPLICATIONS:
                return product(left, right).add_(added[0]) if added else product(left, right)
        return operator(*arguments, **(named or {}))


def product(left: Tensor, right: Tensor) -> Tensor:
    """(M, K) by (K, N). oneDNN first copies a right side that is transposed, so the smaller one is put there."""
    if right.stride(0) == 1 and len(left) < min(_FEW_ROWS, right.shape[1]):
        return onednn_linear(right.T, left.T.contiguous().T, None).T.contiguous()
    return onednn_linear(left, right.T if right.T.is_contiguous() else right.contiguous().T, None)
