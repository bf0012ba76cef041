"""WUPS (Malinowski and Fritz 2014): credit for an answer that is close to the right one in WordNet."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from regionfeat.data.errors import RegionfeatError

THRESHOLDS = (0.9, 0.0)

_DISCOUNT = 0.1


class Wups:
    """Needs NLTK and its WordNet."""

    def __init__(self, wordnet: Any = None) -> None:
        self._wordnet = wordnet or _load_wordnet()
        self._similarity = cache(self._best_similarity)

    def __call__(self, prediction: str, references: Sequence[str], threshold: float) -> float:
        """Each answer is a comma-separated set. With several references, the closest counts."""

        def covered(ours: list[str], theirs: list[str]) -> float:
            bests = (max(self._similarity(word, other) for other in theirs) for word in ours)
            return math.prod(best if best >= threshold else _DISCOUNT * best for best in bests)

        predicted = _members(prediction)
        return max(
            min(covered(predicted, true), covered(true, predicted)) for true in map(_members, references or [""])
        )

    def _best_similarity(self, first: str, second: str) -> float:
        if first == second:
            return 1.0
        senses, other_senses = (self._wordnet.synsets(word, pos="n") for word in (first, second))
        return max((sense.wup_similarity(other) or 0.0 for sense in senses for other in other_senses), default=0.0)


def _members(answer: str) -> list[str]:
    return ["_".join(part.lower().split()) for part in answer.split(",")]


def _load_wordnet() -> Any:
    try:
        from nltk.corpus import wordnet

        wordnet.ensure_loaded()
    except (ImportError, LookupError) as error:
        raise RegionfeatError(
            "WUPS needs WordNet. Install it with `pip install nltk` and `python -m nltk.downloader wordnet`"
        ) from error
    return wordnet
