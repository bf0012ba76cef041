"""The credit that each answer earns on each question."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.train.batch import send
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.scoring.accuracy import credit

_QUESTIONS_AT_ONCE = 200_000


class MeanCredits(NamedTuple):
    """Over all questions."""

    best: float  # of the answer that earns most
    by_answer: Tensor  # (answers,)


class Targets:
    """`table` has each question's `answers`, and their `credits` where those are given."""

    def __init__(self, table: pa.Table, vocabulary: Vocabulary) -> None:
        self._width, self._answers = len(vocabulary.answers), vocabulary.number_answers(table["answers"])
        self._given = table["credits"].combine_chunks() if table["credits"].null_count < len(table) else None

    def __len__(self) -> int:
        return len(self._answers)

    def dense(self, rows: Rows, device: torch.device) -> Tensor:
        """(B, answers)."""
        questions, answers, credits = self._entries(rows)
        places, flat = (
            torch.from_numpy(questions * self._width + answers),
            torch.zeros(len(rows) * self._width, device=device),
        )
        return flat.scatter_(0, send(places, device), send(torch.from_numpy(credits), device)).view(
            len(rows), self._width
        )

    @cached_property
    def means(self) -> MeanCredits:
        best_sum, sums = 0.0, np.zeros(self._width)
        for start in range(0, len(self), _QUESTIONS_AT_ONCE):
            rows = np.arange(start, min(start + _QUESTIONS_AT_ONCE, len(self)))
            questions, answers, credits = self._entries(rows)
            np.maximum.at(best := np.zeros(len(rows)), questions, credits)
            best_sum, sums = best_sum + best.sum(), sums + np.bincount(answers, credits, self._width)
        return MeanCredits(best_sum / len(self), torch.from_numpy(sums / len(self)).float())

    def _entries(self, rows: Rows) -> tuple[Rows, Rows, NDArray[np.float32]]:
        """For each answer that earns something: its question's place among `rows`, its number and its credit."""
        counts, numbers = self._answers.take(rows)
        asked, known = np.arange(len(rows)).repeat(counts), numbers >= 0
        pairs, entry_of, matches = np.unique(
            (asked * self._width + numbers)[known], return_inverse=True, return_counts=True
        )
        questions, answers = np.divmod(pairs, max(self._width, 1))
        credits = credit(matches, counts[questions]).astype(np.float32)
        if self._given is not None:
            given = self._given.take(rows)
            is_given, each = given.is_valid().to_numpy(zero_copy_only=False), np.zeros(len(numbers), np.float32)
            each[is_given[asked]] = given.flatten().to_numpy()
            credits[is_given[questions]] = 0
            np.maximum.at(credits, entry_of, each[known])
        return questions, answers, credits
