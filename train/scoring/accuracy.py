"""How much of a mark an answer earns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from regionfeat.data.dataset.answers import NORMALISERS, trim_answer
from regionfeat.data.manifests.schemas import Match

_AGREEING = 3


def credit(matches: ArrayLike, references: ArrayLike) -> NDArray[np.float64]:
    """VQA's rule: min(1, matches / 3), averaged over the ways of leaving one reference out.

    With ten references that is 0, 0.3, 0.6, 0.9 or 1. With too few to leave three, any match earns full credit.
    """
    hits, total = np.asarray(matches, np.float64), np.asarray(references, np.float64)
    by_vote = hits * np.minimum(1, (hits - 1) / _AGREEING) + (total - hits) * np.minimum(1, hits / _AGREEING)
    return np.where(total > _AGREEING, by_vote / np.maximum(total, 1), hits > 0)


def answer_scores(
    predictions: Sequence[str], references: pa.ChunkedArray, format: str, match: Match = "vqa"
) -> NDArray[np.float64]:
    """Each prediction's credit. `references` holds a list of answers for each, from a data set of that `format`."""
    counts = [_count(*pair, format, match) for pair in zip(predictions, _rows(references), strict=True)]
    return credit(*np.array(counts).reshape(-1, 2).T)


def mean_by(scores: NDArray[np.float64], groups: Iterable[str | None]) -> dict[str, float]:
    """The mean score of each group, as a percentage."""
    members = defaultdict(list)
    for score, group in zip(scores.tolist(), groups, strict=True):
        if group is not None:
            members[group].append(score)
    return {group: percent(members[group]) for group in sorted(members)}


def percent(scores: ArrayLike) -> float:
    return round(100 * float(np.mean(np.asarray(scores))), 2)


def _count(prediction: str, references: list[str], format: str, match: Match) -> tuple[int, int]:
    # VQA's scorer normalises nothing when the people all gave the same answer.
    unanimous = format == "vqa" and len(references) > _AGREEING and len(set(map(trim_answer, set(references)))) == 1
    clean = trim_answer if unanimous and match == "vqa" else NORMALISERS[match]
    return list(map(clean, references)).count(clean(prediction)), len(references)


def _rows(column: pa.ChunkedArray) -> Iterator[Any]:
    """A piece at a time, since millions of Python strings would take more memory than the model."""
    for start in range(0, len(column), 10_000):
        yield from column.slice(start, 10_000).to_pylist()
