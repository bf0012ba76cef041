"""The relations of a dataset's images, as edges between feature rows. Decoded once, into arrays that workers share."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.dataset.reader import Dataset

UNKNOWN_PREDICATE = 0


class RegionEdges:
    """Images are numbered as in the dataset's `images` table. Their predicates are numbered as in `predicates`."""

    def __init__(self, dataset: Dataset) -> None:
        numbers: dict[str, int] = {}
        triples, starts = array("i"), [0]
        for graph in dataset.region_graphs():
            for subject, predicate, target, _ in graph.relations if graph else ():
                triples.extend((subject, target, numbers.setdefault(predicate, len(numbers))))
            starts.append(len(triples) // 3)
        self._triples, self._starts = np.array(triples).reshape(-1, 3), np.array(starts)
        self.predicates = list(numbers)

    def renumber(self, predicates: Sequence[str]) -> None:
        numbers = {predicate: number for number, predicate in enumerate(predicates)}
        renumbered = np.array([numbers.get(predicate, UNKNOWN_PREDICATE) for predicate in self.predicates])
        self._triples[:, 2], self.predicates = renumbered[self._triples[:, 2]], list(predicates)

    def among(
        self, image: int, kept: slice | NDArray[np.intp], regions: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The edges between the `kept` rows of an image's `regions`, by their places there: (2, E), and types, (E,)."""
        triples = self._triples[self._starts[image] : self._starts[image + 1]]
        places = np.full(regions, -1)
        places[kept] = np.arange(len(places[kept]))
        ends = places[triples[:, :2].T]
        whole = (ends >= 0).all(axis=0)
        return ends[:, whole], triples[whole, 2].astype(np.int64)
