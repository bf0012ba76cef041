"""Spends res5's work on the proposals that could be kept.

A feature is the mean of four grids. One grid gives a rough class probability, and the two on the diagonal a good one.
So all proposals get one grid, and each further step goes only to those still in contention. Whatever is kept has taken
every step.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from regionfeat.extract.selection import log_odds
from regionfeat.extract.tuned.res5 import Crops

_STEPS = ((0,), (3,), (1, 2))


class Margins(NamedTuple):
    """How far from being kept, in log odds, an estimate must be for its proposal to be dropped."""

    margins: tuple[float, float]  # after one grid, and after two
    widening: float  # for each unit by which an image's errors exceed the usual ones


CAREFUL = Margins((2.5, 0.6), 6.0)
USUAL = Margins((1.0, 0.2), 3.0)
HASTY = Margins((0.45, 0.08), 2.0)
_USUAL_ERRORS = (0.55, 0.18)  # root mean square


def screened_features(
    crops: Crops,
    recompute: Callable[[Tensor], Tensor] | None,
    classify: Callable[[Tensor], Tensor],
    contenders: Callable[[Tensor, Tensor], Tensor],
    caution: Margins,
) -> tuple[Tensor, Tensor]:
    """Features, (R, D), and which of them are finished.

    `recompute`, if given, takes the place of the last step, and gives some rows' features whole. `contenders` takes
    `classify`'s probabilities and a margin for each row.
    """
    features = crops.features(grids=_STEPS[0])
    probabilities = classify(features)
    steps, last = torch.zeros(len(features), dtype=torch.long), len(_STEPS) - 1
    estimates = probabilities.repeat(len(_STEPS), 1, 1)  # (steps, R, classes)
    margins = least = torch.tensor([*caution.margins, 0.0])
    while (wanted := contenders(probabilities, margins[steps]) & (steps < last)).any():
        step = int(steps[wanted].min()) + 1  # The roughest go first, since refining them may spare others.
        (rows,) = (wanted & (steps < step)).nonzero(as_tuple=True)
        if recompute and step == last:
            features[rows] = recompute(rows)
        else:  # Each step doubles the grids.
            features[rows] = (features[rows] + crops.features(rows, _STEPS[step])) / 2
        steps[rows] = step
        probabilities[rows] = estimates[step, rows] = classify(features[rows])
        if step == last:  # The finished regions show how good this image's estimates are.
            (finished,) = (steps == last).nonzero(as_tuple=True)
            odds = log_odds(estimates[:, finished, probabilities[finished].argmax(dim=1)])
            excess = (odds - odds[last]).square().mean(dim=1).sqrt() - torch.tensor([*_USUAL_ERRORS, 0.0])
            margins = margins.maximum(least + caution.widening * excess)
    return features, steps == last
