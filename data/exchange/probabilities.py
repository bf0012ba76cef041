"""Class probabilities, which other formats hold and a store does not. The background is their first column."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

VISUAL_GENOME_CLASSES = 1601  # with the background


class Classifier(Protocol):
    """A detector's last layer, which is all that lies between a region's feature and its class."""

    names: tuple[str, ...]
    feature_width: int

    def probabilities(self, features: NDArray[Any], dtype: str = "float32") -> NDArray[Any]:
        """(N, 1 + names)."""


def best_objects(probabilities: Any, has_background: bool = True) -> dict[str, Any]:
    """The columns of `Regions` that another tool's probabilities give. Some tools keep only the highest."""
    if np.ndim(probabilities) != 2:
        return {"object_scores": probabilities} if np.ndim(probabilities) == 1 else {}
    objects = np.asarray(probabilities)[:, int(has_background) :]
    return {"object_ids": objects.argmax(axis=1), "object_scores": objects.max(axis=1)} if objects.shape[1] else {}
