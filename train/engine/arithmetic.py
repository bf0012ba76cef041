"""In what arithmetic a run trains. A CPU's is chosen by timing, since some advertise bfloat16 and run it slowly."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Literal, NamedTuple

import torch

from regionfeat.extract.tuned.convolution import HAS_ONEDNN, cpu_has_bfloat16
from regionfeat.train.engine.products import OneDnnProducts, product

_LEAST_GAIN = 1.3  # A near tie goes to the plainer one, so that a machine always chooses alike.
_FEWEST_WEIGHTS = 1_000_000  # A smaller network spends little of its time in products.


class Arithmetic(NamedTuple):
    precision: Literal["fp32", "bf16"] = "fp32"  # Mixed precision in bfloat16 needs no loss scaling.
    onednn: bool = False  # for float32 products on a CPU

    def autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def products(self) -> AbstractContextManager[object]:
        return OneDnnProducts() if self.onednn and self.precision == "fp32" else nullcontext()

    def float32_products(self) -> AbstractContextManager[object]:
        """For prediction, which never rounds."""
        return self._replace(precision="fp32").products()

    def runs_on(self, device: torch.device) -> bool:
        if device.type == "cuda":
            return not self.onednn and (self.precision == "fp32" or torch.cuda.get_device_capability(device) >= (8, 0))
        return cpu_has_bfloat16() if self.precision == "bf16" else HAS_ONEDNN or not self.onednn


def choose_arithmetic(precision: str, device: torch.device, model: torch.nn.Module) -> Arithmetic:
    """`precision` is "fp32", "bf16", or "auto" for the faster."""
    if device.type == "cuda":
        is_rounded = precision == "bf16" or (precision == "auto" and Arithmetic("bf16").runs_on(device))
        return Arithmetic("bf16" if is_rounded else "fp32")
    tables = sum(layer.weight.numel() for layer in model.modules() if isinstance(layer, torch.nn.Embedding))
    if not HAS_ONEDNN or sum(weight.numel() for weight in model.parameters()) - tables < _FEWEST_WEIGHTS:
        return Arithmetic("bf16" if precision == "bf16" else "fp32")
    usual, onednn, rounded = _product_seconds()
    is_rounded = precision == "bf16" or (precision == "auto" and _LEAST_GAIN * rounded < min(usual, onednn))
    return Arithmetic("bf16" if is_rounded else "fp32", onednn=_LEAST_GAIN * onednn < usual)


@cache
def _product_seconds() -> list[float]:
    """Of torch's float32 product, oneDNN's, and bfloat16. On one thread, since two would wait for a busy core."""
    left, right = torch.ones(128, 512), torch.ones(512, 512)
    products: list[Callable[[], object]] = [partial(torch.mm, left, right), partial(product, left, right)]
    if cpu_has_bfloat16():
        products.append(partial(torch.mm, left.bfloat16(), right.bfloat16()))
    seconds, threads = [float("inf")] * 3, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in range(10):  # taking turns, so that a busy moment slows all alike
            for number, multiply in enumerate(products):
                started = time.perf_counter()
                multiply()
                seconds[number] = min(seconds[number], time.perf_counter() - started)
    finally:
        torch.set_num_threads(threads)
    return seconds
