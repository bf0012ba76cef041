"""The credit that each answer earns on each question. Only those that earn some are kept."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.scoring.accuracy import credit


class Targets:
    """`references` holds a list of answers for each question."""

    def __init__(self, references: pa.ChunkedArray, vocabulary: Vocabulary) -> None:
        self._width, counts = len(vocabulary.answers), pc.list_value_length(references).to_numpy()
        numbers = vocabulary.encode_answers(references)
        pairs = np.arange(len(counts)).repeat(counts) * self._width + numbers
        distinct, matches = np.unique(pairs[numbers >= 0], return_counts=True)
        self._questions, self._answers = np.divmod(distinct, max(self._width, 1))
        self._credits = credit(matches, counts[self._questions]).astype(np.float32)
        self._starts = np.searchsorted(self._questions, np.arange(len(counts) + 1))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def dense(self, rows: NDArray[np.int64], device: torch.device) -> Tensor:
        """(B, answers)."""
        sizes = self._starts[rows + 1] - self._starts[rows]
        entries = np.arange(sizes.sum()) + (self._starts[rows] - sizes.cumsum() + sizes).repeat(sizes)
        places = torch.from_numpy(np.arange(len(rows)).repeat(sizes) * self._width + self._answers[entries])
        credits = torch.from_numpy(self._credits[entries])
        flat = torch.zeros(len(rows) * self._width, device=device)
        return flat.scatter_(0, places.to(device), credits.to(device)).view(len(rows), self._width)

    def best(self) -> NDArray[np.float32]:
        """For each question, the most that any answer earns."""
        best = np.zeros(len(self), np.float32)
        np.maximum.at(best, self._questions, self._credits)
        return best

    def means(self) -> Tensor:
        """Each answer's mean credit over all questions: (answers,)."""
        return torch.from_numpy(np.bincount(self._answers, self._credits, self._width) / len(self)).float()
