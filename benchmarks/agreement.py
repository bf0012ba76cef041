"""How far two extractions of the same images agree. The tests use the same measure."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import Regions

SAME_BOX_PIXELS = 0.5


class Agreement(NamedTuple):
    regions: float  # the share of regions that have a twin, of whichever side has more
    lowest_cosine: float  # between twins
    labels: float  # the share of twins with the same object and attribute

    def __str__(self) -> str:
        return f"{self.regions:.1%} of regions, cosine >= {self.lowest_cosine:.6f}, {self.labels:.1%} of labels"


def cosines(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """Row by row."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def agreement(references: Iterable[Regions], others: Iterable[Regions]) -> Agreement:
    total, similarities, same_labels = 0, [], []
    for reference, other in zip(references, others, strict=True):
        distances = np.abs(reference.boxes[:, None] - other.boxes).max(axis=2)
        (rows,) = np.nonzero(distances.min(axis=1) < SAME_BOX_PIXELS)
        twins = distances.argmin(axis=1)[rows]
        total += max(len(reference), len(other))
        similarities += cosines(reference.features[rows], other.features[twins]).tolist()
        ours, theirs = (list(zip(side.objects, side.attributes, strict=True)) for side in (reference, other))
        same_labels += [ours[row] == theirs[twin] for row, twin in zip(rows, twins, strict=True)]
    return Agreement(
        len(similarities) / total, min(similarities, default=0), sum(same_labels) / max(len(same_labels), 1)
    )
