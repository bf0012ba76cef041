"""A detector's object classifier alone, which gives class probabilities from stored features."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from regionfeat.data.errors import RegionfeatError
from regionfeat.extract.tuned.convolution import linear_layer
from regionfeat.extract.weights.checkpoints import load_layer
from regionfeat.extract.weights.finding import Weights


class ObjectClassifier:
    def __init__(self, weights: Weights) -> None:
        self.names = weights.labels.objects
        weight, bias = load_layer(weights.checkpoint, weights.family.classifier)
        if not weights.family.has_background:
            weight, bias = functional.pad(weight, (0, 0, 0, 1)), functional.pad(bias, (0, 1), value=-torch.inf)
        if len(weight) != len(self.names) + 1:
            counts = f"{len(weight) - 1:,} classes, but {len(self.names):,} names"
            raise RegionfeatError(f"{weights.source} has {counts} for them")
        self.feature_width = weight.shape[1]
        self._logits = linear_layer(weight.roll(1, 0), bias.roll(1))  # Our networks put the background last.

    def probabilities(self, features: NDArray[Any], dtype: str = "float32") -> NDArray[Any]:
        inputs = torch.from_numpy(np.require(features, requirements=("C", "W"))).float()
        return self._logits(inputs).softmax(dim=1).to(getattr(torch, dtype)).numpy()
