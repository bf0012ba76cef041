"""The frequency prior (Zellers et al. 2018): how often each predicate held between two labels, and nothing else."""

from collections.abc import Sequence

import numpy as np
import torch

from regionfeat.graphs.relations.head import PairScores
from regionfeat.train.relations.corpus import Corpus

_MOST_LABELS = 3000  # The rest count as one, which bounds the table of pairs.
_PAIRS_AT_ONCE = 1 << 16


class FrequencyPrior:
    """Labels that never met fall back on the predicates' overall frequencies, which also break ties."""

    def __init__(self, corpus: Corpus, predicates: int) -> None:
        self._numbers = {label: number for number, label in enumerate(corpus.labels[:_MOST_LABELS])}
        size = len(self._numbers) + 1
        labels = corpus.label_of.clamp(max=size - 1).numpy()
        self._met = np.zeros((size, size), np.float32)  # ordered pairs within an image, related or not
        for own in np.split(labels, corpus.firsts[1:-1].numpy()):
            present, counts = np.unique(own, return_counts=True)
            self._met[np.ix_(present, present)] += np.outer(counts, counts) - np.diag(counts)

        subjects, objects, said = corpus.relations[corpus.relations[:, 2] < predicates].numpy().T
        keys, rows = np.unique(labels[subjects] * size + labels[objects], return_inverse=True)
        self._rows = np.full((size, size), len(keys), np.int32)  # The last row is for labels never related.
        self._rows.flat[keys] = np.arange(len(keys))
        overall = np.bincount(said, minlength=predicates).astype(np.float32) / len(said)
        parts = []
        for start in range(0, len(keys) + 1, _PAIRS_AT_ONCE):
            table = np.zeros((min(_PAIRS_AT_ONCE, len(keys) + 1 - start), predicates), np.float32)
            here = (start <= rows) & (rows < start + len(table))
            np.add.at(table, (rows[here] - start, said[here]), 1)
            table += overall  # one more relation, spread as all are
            parts.append((table.argmax(axis=1), table.max(axis=1), table.sum(axis=1)))
        self._best, self._best_counts, self._counts = map(np.concatenate, zip(*parts, strict=True))
        self._pairs_per_relation = max(float(self._met.sum()) / len(said), 1)

    def scores(self, names: Sequence[str]) -> PairScores:
        labels = [self._numbers.get(name, len(self._numbers)) for name in names]
        pairs = np.ix_(labels, labels)
        rows, met = self._rows[pairs], self._met[pairs] + self._pairs_per_relation
        columns = self._best[rows], self._best_counts[rows] / met, self._counts[rows] / met
        return PairScores(*map(torch.from_numpy, columns))
