"""A run's words and answers, and their numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.dataset.answers import NORMALISERS
from regionfeat.data.dataset.words import TOKENISER
from regionfeat.data.manifests.schemas import Match
from regionfeat.data.manifests.vocabulary import StoredVocabulary
from regionfeat.train.batch import PADDING, UNKNOWN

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

    def encode_words(self, sentences: pa.ChunkedArray, most: int) -> NDArray[np.int32]:
        """(N, most), padded. A question with no words gets one unknown word, so that attention has something."""
        sentences = pc.list_slice(sentences, 0, most)
        numbers = pc.index_in(pc.list_flatten(sentences), pa.array(self.words)).fill_null(UNKNOWN).to_numpy()
        encoded = np.full((len(sentences), most), PADDING, np.int32)
        encoded[np.arange(most) < pc.list_value_length(sentences).to_numpy()[:, None]] = numbers
        encoded[encoded[:, 0] == PADDING, 0] = UNKNOWN
        return encoded

    def encode_answers(self, references: pa.ChunkedArray) -> NDArray[np.int32]:
        """The number of each reference, question after question. One outside the vocabulary is -1."""
        normalise = NORMALISERS[self.match]
        numbers = {normalise(answer): number for number, answer in enumerate(self.answers)}
        given = pc.list_flatten(references).combine_chunks().dictionary_encode()
        distinct = np.array([numbers.get(normalise(text), -1) for text in given.dictionary.to_pylist()], np.int32)
        return distinct[given.indices.to_numpy()]
