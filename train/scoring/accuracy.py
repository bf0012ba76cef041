"""How much of a mark an answer earns."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from regionfeat.data.dataset.answers import NORMALISERS, trim_answer
from regionfeat.data.manifests.schemas import Match

_AGREEING = 3
_QUESTIONS_AT_ONCE = 10_000  # Millions of Python strings would take more memory than the model.


def credit(matches: ArrayLike, references: ArrayLike) -> NDArray[np.float64]:
    """VQA's rule: min(1, matches / 3), averaged over the ways of leaving one reference out.

    With ten references that is 0, 0.3, 0.6, 0.9 or 1. With too few to leave three, any match earns full credit.
    """
    hits, total = np.asarray(matches, np.float64), np.asarray(references, np.float64)
    by_vote = hits * np.minimum(1, (hits - 1) / _AGREEING) + (total - hits) * np.minimum(1, hits / _AGREEING)
    return np.where(total > _AGREEING, by_vote / np.maximum(total, 1), hits > 0)


def answer_scores(
    predictions: Sequence[str], questions: pa.Table, format: str, match: Match = "vqa"
) -> NDArray[np.float64]:
    """Each prediction's credit. `questions` has their `answers` and `credits`, from a data set of that `format`."""
    scores = np.empty(len(predictions))
    for start in range(0, len(predictions), _QUESTIONS_AT_ONCE):
        some, piece = predictions[start : start + _QUESTIONS_AT_ONCE], questions.slice(start, _QUESTIONS_AT_ONCE)
        references = piece["answers"].to_pylist()
        hits = [_hits(*pair, format, match) for pair in zip(some, references, strict=True)]
        scores[start : start + len(some)] = credit(list(map(sum, hits)), list(map(len, hits)))
        for row, given in enumerate(piece["credits"].to_pylist()):
            if given is not None:
                scores[start + row] = max(itertools.compress(given, hits[row]), default=0)
    return scores


def mean_by(scores: NDArray[np.float64], groups: Iterable[str | None]) -> dict[str, float]:
    """The mean score of each group, as a percentage."""
    members = defaultdict(list)
    for score, group in zip(scores.tolist(), groups, strict=True):
        if group is not None:
            members[group].append(score)
    return {group: percent(members[group]) for group in sorted(members)}


def percent(scores: ArrayLike) -> float:
    return round(100 * float(np.mean(np.asarray(scores))), 2)


def _hits(prediction: str, references: list[str], format: str, match: Match) -> list[bool]:
    # VQA's scorer normalises nothing when the people all gave the same answer.
    unanimous = format == "vqa" and len(references) > _AGREEING and len(set(map(trim_answer, set(references)))) == 1
    clean = trim_answer if unanimous and match == "vqa" else NORMALISERS[match]
    return list(map(clean(prediction).__eq__, map(clean, references)))
