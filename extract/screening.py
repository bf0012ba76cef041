"""Finishes res5 only for the proposals that could be kept.

A feature is the mean of four grids, and the two on the diagonal already give its class probabilities to within
about 7%. So all proposals get those two, and only contenders get the others. A kept region is always computed whole.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from regionfeat.extract.res5 import DIAGONAL, OFF_DIAGONAL, Crops

_LEAST_MARGIN = 0.25  # in log probability
_DEVIATIONS = 4


def screened_features(
    crops: Crops, classify: Callable[[Tensor], Tensor], contenders: Callable[[Tensor, float], Tensor]
) -> tuple[Tensor, Tensor]:
    """Features, (R, D), and which of them are whole. `contenders` takes `classify`'s logits and a margin."""
    features = crops.features(grids=DIAGONAL)
    logits = estimates = classify(features)
    whole = torch.zeros(len(features), dtype=torch.bool, device=features.device)
    margin = _LEAST_MARGIN
    while len(rows := (contenders(logits, margin) & ~whole).nonzero()[:, 0]):
        features[rows] = (features[rows] + crops.features(rows, OFF_DIAGONAL)) / 2
        whole[rows] = True
        logits = classify(features)
        # The finished regions show how good this image's estimates were. Poor ones widen the margin.
        truth, best = logits[whole].log_softmax(dim=1)[:, :-1].max(dim=1, keepdim=True)
        errors = estimates[whole].log_softmax(dim=1).gather(1, best) - truth
        margin = max(margin, _DEVIATIONS * float(errors.square().mean().sqrt()))
    return features, whole
