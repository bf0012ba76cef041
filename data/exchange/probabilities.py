"""Class probabilities, which other formats hold and a store does not. The background is their first column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import as_float32

VISUAL_GENOME_CLASSES = 1601  # with the background


class Classifier(NamedTuple):
    """A detector's last layer, which is all that lies between a region's feature and its class."""

    names: tuple[str, ...]
    weight: NDArray[np.float32]  # (1 + names, D)
    bias: NDArray[np.float32]

    def probabilities(self, features: NDArray[Any]) -> NDArray[Any]:
        logits = as_float32(features) @ self.weight.T + self.bias
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def best_objects(probabilities: Any, has_background: bool = True) -> dict[str, Any]:
    """The columns of `Regions` that another tool's probabilities give. Some tools keep only the highest."""
    if np.ndim(probabilities) != 2:
        return {"object_scores": probabilities} if np.ndim(probabilities) == 1 else {}
    objects = np.asarray(probabilities)[:, int(has_background) :]
    return {"object_ids": objects.argmax(axis=1), "object_scores": objects.max(axis=1)} if objects.shape[1] else {}
