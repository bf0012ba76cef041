"""A head's answer to one question, and where it looked. Loads no torch."""

from typing import NamedTuple

import numpy as np

from regionfeat.data.regions import Regions


class Candidate(NamedTuple):
    answer: str
    probability: float


class Attention(NamedTuple):
    """Each list sums to 1, and is empty where the head has no such attention."""

    regions: list[float]  # of those that the head was given
    words: list[float]
    question_hyperedges: list[float]
    scene_hyperedges: list[float]

    def by_row(self, record: Regions | None) -> dict[int, float]:
        """The weights on `record`'s rows, heaviest first. A run with `--regions N` was given only the best."""
        rows = (
            []
            if record is None or not self.regions
            else np.arange(len(record))[record.best_rows(len(self.regions))].tolist()
        )
        return dict(sorted(zip(rows, self.regions, strict=True), key=lambda pair: -pair[1]))


class Explanation(NamedTuple):
    candidates: list[Candidate]  # the most probable answers, best first
    attention: Attention
    known: list[bool]  # for each word that the head read, whether it is in the run's vocabulary

    @property
    def answer(self) -> str:
        return self.candidates[0].answer
