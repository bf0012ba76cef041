"""The arithmetic that res5 may use, and which of it is fastest on this processor."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.tuned.convolution import (
    Convolution,
    Integers,
    QuantisedConvolution,
    cpu_has_bfloat16,
    cpu_has_int8,
)

INT8 = torch.uint8


class Precision(NamedTuple):
    """`name` is what a store records."""

    name: str
    dtype: torch.dtype  # in which the stored features are computed
    estimates: torch.dtype  # in which a CPU screens the proposals: see `screening.py`


EXACT = Precision("fp32", torch.float32, torch.float32)
_GPU_HALF = Precision("fp16", torch.float16, torch.float16)
# Each with its cost, in runs of the timed layer. Integers lack the Fourier form, and a near tie goes to float32.
_ON_A_CPU = {
    Precision("fp32-screened", torch.float32, torch.float32): {torch.float32: 1.0},
    Precision("bf16-screened", torch.bfloat16, torch.bfloat16): {torch.bfloat16: 1.25},
    Precision("fp32-int8-screened", torch.float32, INT8): {torch.float32: 0.4, INT8: 1.7},
    Precision("int8-screened", INT8, INT8): {INT8: 1.6},
}


def usable_precisions(device: torch.device, fast: bool = False) -> list[Precision]:
    """The first is in float32."""
    if device.type == "cuda":
        return [EXACT, _GPU_HALF]
    runs = {torch.float32: True, torch.bfloat16: cpu_has_bfloat16(), INT8: cpu_has_int8()}
    return [choice for choice, cost in _ON_A_CPU.items() if all(map(runs.get, cost)) and (fast or choice.dtype != INT8)]


def choose_precision(settled: str | None, device: torch.device, fast: bool) -> Precision:
    """The one that a store has settled on, if it has and this device has it. Otherwise the fastest."""
    known = {choice.name: choice for choice in (EXACT, *usable_precisions(device, fast))}
    return known.get(settled or "") or fastest_precision(device, fast)


def fastest_precision(device: torch.device, fast: bool = False) -> Precision:
    """Time res5's commonest layer. Some processors advertise bfloat16 and run it slower than float32."""
    costs = {choice: _ON_A_CPU.get(choice, {choice.dtype: 1.0}) for choice in usable_precisions(device, fast)}
    layers = {dtype: _sample_layer(dtype, device) for dtype in {dtype for cost in costs.values() for dtype in cost}}
    seconds = dict.fromkeys(layers, float("inf"))
    for _ in range(5):  # taking turns, so that a busy moment slows all alike
        for dtype, layer in layers.items():
            start = time.perf_counter()
            layer()[0, 0, 0, 0].item()  # reading a value waits for a GPU
            seconds[dtype] = min(seconds[dtype], time.perf_counter() - start)
    return min(costs, key=lambda choice: sum(seconds[dtype] * runs for dtype, runs in costs[choice].items()))


def _sample_layer(dtype: torch.dtype, device: torch.device) -> Callable[[], Tensor]:
    positions = faster_rcnn.POOLED_SIDE**2 * (faster_rcnn.PROPOSALS_AFTER_NMS if device.type == "cuda" else 4)
    weight = torch.ones(faster_rcnn.FEATURE_WIDTH // 4, faster_rcnn.FEATURE_WIDTH, 1, 1, device=device)
    inputs = torch.ones(1, 1, positions, faster_rcnn.FEATURE_WIDTH, dtype=dtype, device=device).permute(0, 3, 1, 2)
    if dtype == INT8:
        return partial(QuantisedConvolution(weight, weight.new_zeros(len(weight))), Integers(inputs, 1.0), 1.0)
    return partial(Convolution(weight, weight.new_zeros(len(weight)), dtype), inputs)
