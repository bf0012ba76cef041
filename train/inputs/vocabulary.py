"""A run's words and answers, and their numbers."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.dataset.answers import NORMALISERS
from regionfeat.data.dataset.words import TOKENISER, tokenise
from regionfeat.data.manifests.schemas import Match
from regionfeat.data.manifests.vocabulary import StoredVocabulary
from regionfeat.train.batch import PADDING, UNKNOWN
from regionfeat.train.inputs.numbered_lists import NumberedLists, Rows

END_WORD = "<end>"  # which only a captioner has
_RESERVED = ["<padding>", "<unknown>"]  # the tokeniser cannot produce these


class Vocabulary(StoredVocabulary):
    @classmethod
    def of(
        cls,
        examples: pa.Table,
        more_words: set[str],
        answers: list[str],
        match: Match = "vqa",
        tokeniser: int = TOKENISER,
    ) -> "Vocabulary":
        words = sorted({*pc.list_flatten(examples["words"]).unique().to_pylist(), *more_words})
        return cls(_RESERVED + words, answers, match, tokeniser)

    @classmethod
    def of_captions(cls, examples: pa.Table, fewest_uses: int, tokeniser: int = TOKENISER) -> "Vocabulary":
        counts = pc.list_flatten(examples["words"]).value_counts().to_pylist()
        common = {count["values"] for count in counts if count["counts"] >= fewest_uses}
        return cls([*_RESERVED, END_WORD, *sorted(common - {*_RESERVED, END_WORD})], [], "vqa", tokeniser)

    def number_words(self, sentences: pa.ChunkedArray) -> NumberedLists:
        numbers = {word: number for number, word in enumerate(self.words)}
        return NumberedLists(sentences, lambda word: numbers.get(word, UNKNOWN))

    def number_names(self, names: Sequence[str], most: int) -> NDArray[np.int64]:
        """The words of labels, padded: (names, most)."""
        words = pa.chunked_array([[tokenise(name, self.tokeniser) for name in names]], pa.list_(pa.string()))
        return padded_words(self.number_words(words), np.arange(len(names)), most)

    def with_words(self, more: Iterable[str]) -> "Vocabulary":
        """Those that it has keep their numbers."""
        return self._replace(words=[*self.words, *sorted(set(more).difference(self.words))])

    def number_answers(self, references: pa.ChunkedArray) -> NumberedLists:
        """One outside the vocabulary is -1."""
        normalise = NORMALISERS[self.match]
        numbers = {normalise(answer): number for number, answer in enumerate(self.answers)}
        return NumberedLists(references, lambda answer: numbers.get(normalise(answer), -1))


def padded_words(sentences: NumberedLists, rows: Rows, most: int) -> NDArray[np.int64]:
    """(rows, most). A question with no words gets one unknown word, so that attention has something."""
    lengths, numbers = sentences.take(rows, most)
    padded = np.full((len(rows), most), PADDING, np.int64)
    padded[np.arange(most) < lengths[:, None]] = numbers
    padded[lengths == 0, 0] = UNKNOWN
    return padded
