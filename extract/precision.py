"""Half-precision arithmetic for res5: taken only where it is faster, and kept only where it agrees with float32."""

import logging
import time

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract import visual_genome as vg
from regionfeat.extract.convolution import Convolution, cpu_has_bfloat16
from regionfeat.extract.res5 import Res5

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_WORTHWHILE_SPEEDUP = 1.25
_CHECKED_REGIONS = 4
# The promise is a cosine of 0.9999 for every region. Up to twice the checked regions' error has been seen in others.
_LARGEST_CHECKED_ERROR = 5e-5

_log = logging.getLogger(__name__)


def usable_precisions(device: torch.device) -> tuple[str, ...]:
    if device.type == "cuda":
        return ("fp32", "fp16")
    return ("fp32", "bf16") if cpu_has_bfloat16() else ("fp32",)


def fastest_precision(device: torch.device) -> str:
    """Time res5's commonest layer. Some processors advertise bfloat16 and run it slower than float32."""
    names = usable_precisions(device)
    positions = vg.POOLED_SIDE**2 * (vg.PROPOSALS_AFTER_NMS if device.type == "cuda" else 10)
    weight = torch.ones(vg.FEATURE_WIDTH // 4, vg.FEATURE_WIDTH, 1, 1, device=device)
    inputs = torch.ones(1, 1, positions, vg.FEATURE_WIDTH, device=device).permute(0, 3, 1, 2)
    trials = {
        name: (Convolution(weight, weight.new_zeros(len(weight)), DTYPES[name]), inputs.to(DTYPES[name]))
        for name in names
    }
    seconds = dict.fromkeys(names, float("inf"))
    for _ in range(5):  # taking turns, so that a busy moment slows all alike
        for name, (layer, sample) in trials.items():
            start = time.perf_counter()
            layer(sample)[0, 0, 0, 0].item()  # reading a value waits for a GPU
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    seconds["fp32"] /= _WORTHWHILE_SPEEDUP
    return min(names, key=seconds.__getitem__)


class CheckedRes5:
    """Res5 in half precision. An image whose spot check fails is computed again in float32."""

    def __init__(self, state: vg.State, dtype: torch.dtype) -> None:
        self.rounded = Res5(state, dtype)
        self.precise = Res5(state, torch.float32)

    def __call__(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        features = self.rounded(feature_map, boxes)
        faintest = features.norm(dim=1).argsort()[:_CHECKED_REGIONS]  # rounding turns short vectors the most
        cosines = functional.cosine_similarity(features[faintest], self.precise(feature_map, boxes[faintest]))
        if (cosines.min() >= 1 - _LARGEST_CHECKED_ERROR) & features.isfinite().all():
            return features
        _log.debug("half precision gave a cosine of %.6f, so this image is computed in float32", cosines.min())
        return self.precise(feature_map, boxes)
