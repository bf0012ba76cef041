"""What `--precision auto` may do: shortcuts in res5, taken only where faster and kept only where they agree."""

import time
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract import visual_genome as vg
from regionfeat.extract.convolution import Convolution, cpu_has_bfloat16
from regionfeat.extract.res5 import Res5


class Precision(NamedTuple):
    """`name` is what a store records. For `screened`, see `screening.py`."""

    name: str
    dtype: torch.dtype
    screened: bool


EXACT = Precision("fp32", torch.float32, screened=False)

_WORTHWHILE_SPEEDUP = 1.25
_CHECKED_REGIONS = 4
# The promise is a cosine of 0.9999 for every region. Up to twice the checked regions' error has been seen in others.
_LARGEST_CHECKED_ERROR = 5e-5


def usable_precisions(device: torch.device) -> list[Precision]:
    """The first is in float32. A GPU does not screen, since that would add waits and shapes to save arithmetic."""
    if device.type == "cuda":
        return [EXACT, Precision("fp16", torch.float16, screened=False)]
    rounded = [Precision("bf16-screened", torch.bfloat16, screened=True)] if cpu_has_bfloat16() else []
    return [Precision("fp32-screened", torch.float32, screened=True), *rounded]


def settled_precision(name: str, device: torch.device) -> Precision:
    """The one that a store recorded, or exact float32 on a device that lacks it."""
    return next((precision for precision in usable_precisions(device) if precision.name == name), EXACT)


def fastest_precision(device: torch.device) -> Precision:
    """Time res5's commonest layer. Some processors advertise bfloat16 and run it slower than float32."""
    choices = usable_precisions(device)
    positions = vg.POOLED_SIDE**2 * (vg.PROPOSALS_AFTER_NMS if device.type == "cuda" else 10)
    weight = torch.ones(vg.FEATURE_WIDTH // 4, vg.FEATURE_WIDTH, 1, 1, device=device)
    inputs = torch.ones(1, 1, positions, vg.FEATURE_WIDTH, device=device).permute(0, 3, 1, 2)
    layers = [Convolution(weight, weight.new_zeros(len(weight)), choice.dtype) for choice in choices]
    seconds = [float("inf")] * len(choices)
    for _ in range(5):  # taking turns, so that a busy moment slows all alike
        for number, layer in enumerate(layers):
            sample = inputs.to(choices[number].dtype)
            start = time.perf_counter()
            layer(sample)[0, 0, 0, 0].item()  # reading a value waits for a GPU
            seconds[number] = min(seconds[number], time.perf_counter() - start)
    seconds[0] /= _WORTHWHILE_SPEEDUP
    return choices[seconds.index(min(seconds))]


def rounding_agrees(precise: Res5, feature_map: Tensor, boxes: Tensor, features: Tensor) -> bool:
    """Compare a few half-precision features with float32: the shortest, which rounding turns the most."""
    shortest = features.norm(dim=1).argsort()[:_CHECKED_REGIONS]
    cosines = functional.cosine_similarity(features[shortest], precise.crop(feature_map, boxes[shortest]).features())
    return bool((cosines.min() >= 1 - _LARGEST_CHECKED_ERROR) & features.isfinite().all())
