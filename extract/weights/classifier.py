"""A detector's object classifier alone, which gives class probabilities from stored features."""

import numpy as np

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.probabilities import Classifier
from regionfeat.extract.weights.finding import Weights


def load_classifier(weights: Weights) -> Classifier:
    from regionfeat.extract.weights.checkpoints import load_layer  # which loads torch

    family, names = weights.family, weights.labels.objects
    weight, bias = (tensor.numpy() for tensor in load_layer(weights.checkpoint, family.classifier))
    if not family.has_background:
        weight, bias = np.pad(weight, ((0, 1), (0, 0))), np.pad(bias, (0, 1), constant_values=-np.inf)
    if len(weight) != len(names) + 1:
        raise RegionfeatError(f"{weights.source} has {len(weight) - 1:,} classes, but {len(names):,} names for them")
    return Classifier(names, np.roll(weight, 1, axis=0), np.roll(bias, 1))  # Our networks put the background last.
