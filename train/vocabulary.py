"""A run's words and answers, and their numbers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.answers import normalise_answer
from regionfeat.train.batch import PADDING, UNKNOWN

END_WORD = "<end>"  # which only a captioner has
_RESERVED = ["<padding>", "<unknown>"]  # the tokeniser cannot produce these


class Vocabulary(NamedTuple):
    """Each answer stands for all that normalise alike."""

    words: list[str]
    answers: list[str]

    @classmethod
    def of(cls, examples: pa.Table, more_words: set[str], answers: list[str]) -> "Vocabulary":
        return cls(_RESERVED + sorted({*pc.list_flatten(examples["words"]).unique().to_pylist(), *more_words}), answers)

    @classmethod
    def of_captions(cls, examples: pa.Table, fewest_uses: int) -> "Vocabulary":
        counts = pc.list_flatten(examples["words"]).value_counts().to_pylist()
        common = {count["values"] for count in counts if count["counts"] >= fewest_uses}
        return cls([*_RESERVED, END_WORD, *sorted(common - {*_RESERVED, END_WORD})], [])

    def encode_words(self, sentences: pa.ChunkedArray, most: int) -> NDArray[np.int32]:
        """(N, most), padded. A question with no words gets one unknown word, so that attention has something."""
        sentences = pc.list_slice(sentences, 0, most)
        numbers = pc.index_in(pc.list_flatten(sentences), pa.array(self.words)).fill_null(UNKNOWN).to_numpy()
        encoded = _as_rows(numbers, sentences, most, PADDING)
        encoded[encoded[:, 0] == PADDING, 0] = UNKNOWN
        return encoded

    def encode_answers(self, references: pa.ChunkedArray) -> NDArray[np.int32]:
        """(N, most references). Padding and answers outside the vocabulary are -1."""
        numbers = {normalise_answer(answer): number for number, answer in enumerate(self.answers)}
        given = pc.list_flatten(references).combine_chunks().dictionary_encode()
        distinct = np.array(
            [numbers.get(normalise_answer(text), -1) for text in given.dictionary.to_pylist()], np.int32
        )
        width = pc.max(pc.list_value_length(references)).as_py() or 0
        return _as_rows(distinct[given.indices.to_numpy()], references, width, -1)


def _as_rows(values: NDArray[np.int32], lists: pa.ChunkedArray, width: int, padding: int) -> NDArray[np.int32]:
    """Flat `values`, one for each item of `lists`, as a padded matrix."""
    rows = np.full((len(lists), width), padding, np.int32)
    rows[np.arange(width) < pc.list_value_length(lists).to_numpy()[:, None]] = values
    return rows
