"""Predicate classification, as scene-graph papers score it: true boxes and labels are given, and relations asked."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import Relation
from regionfeat.graphs.relations.head import PairScores

RECALL_AT = (20, 50, 100)


class Scorer:
    """Each ordered pair offers its best predicate only: the "graph constraint". Every score is from 0 to 100."""

    def __init__(self, predicates: Sequence[str]) -> None:
        self._numbers = {predicate: number for number, predicate in enumerate(predicates)}
        self._right = self._listed = 0
        self._recalls: list[list[float]] = []  # for each image, at each K
        self._recalls_of: dict[str, list[list[float]]] = defaultdict(list)  # the same, for the images of a predicate
        self._precisions: list[float] = []

    def add(self, scores: PairScores, relations: Sequence[Relation]) -> None:
        """One image's predictions, and its true relations."""
        best, ranks, pair_ranks = (
            scores.predicates.numpy(),
            _ranks(scores.strengths.numpy()),
            _ranks(scores.related.numpy()),
        )
        found_at = {}
        for subject, predicate, target, _ in relations:
            right = bool(best[subject, target] == self._numbers.get(predicate))
            self._right, self._listed = self._right + right, self._listed + 1
            found_at[subject, predicate, target] = ranks[subject, target] if right else np.inf
        self._recalls.append(_recalls(list(found_at.values())))
        for predicate in {predicate for _, predicate, _ in found_at}:
            self._recalls_of[predicate].append(_recalls([at for key, at in found_at.items() if key[1] == predicate]))
        places = sorted({pair_ranks[subject, target] for subject, _, target in found_at if subject != target})
        if places:
            self._precisions.append(fmean((number + 1) / (place + 1) for number, place in enumerate(places)))

    def result(self) -> dict[str, float]:
        recalls = np.mean(self._recalls, axis=0)
        mean_recalls = np.mean([np.mean(own, axis=0) for own in self._recalls_of.values()], axis=0)
        shares = {
            "predicate_accuracy": self._right / self._listed,
            **{f"recall_at_{k}": recall for k, recall in zip(RECALL_AT, recalls, strict=True)},
            **{f"mean_recall_at_{k}": recall for k, recall in zip(RECALL_AT, mean_recalls, strict=True)},
            "pair_average_precision": fmean(self._precisions or [0]),
        }
        return {name: round(100 * float(share), 2) for name, share in shares.items()}


def _ranks(strengths: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each pair's place from 0, (N, N). An object paired with itself has none."""
    others, ranks = ~np.eye(len(strengths), dtype=bool), np.full(strengths.shape, np.inf)
    ranks[others] = np.argsort(np.argsort(-strengths[others], kind="stable"))
    return ranks


def _recalls(places: list[float]) -> list[float]:
    return [sum(place < k for place in places) / len(places) for k in RECALL_AT]
