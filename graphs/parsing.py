"""Dependency trees and word vectors from a spaCy model."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.errors import RegionfeatError

_UNUSED_COMPONENTS = ("tagger", "morphologizer", "senter", "attribute_ruler", "lemmatizer", "ner")
_BATCH_SIZE = 512


class Tree(NamedTuple):
    """Each word's head, by position, and its relation to that head. The root is its own head."""

    heads: list[int]
    dependencies: list[str]


class Parser:
    """`name` is an installed spaCy model, or a folder that holds one."""

    def __init__(self, name: str) -> None:
        try:
            import spacy
            from thinc.api import use_ops

            with use_ops("numpy", use_blis=False):  # numpy's matrix products are faster, and use every core
                self._model = spacy.load(name, exclude=_UNUSED_COMPONENTS)
        except (ImportError, OSError) as error:
            raise RegionfeatError(
                f"the spaCy model {name} is not installed. Install it with `pip install spacy` and "
                f"`python -m spacy download {name}`, or pass --parser none to tokenise only"
            ) from error
        if "parser" not in self._model.pipe_names:
            raise RegionfeatError(f"the spaCy model {name} has no dependency parser; choose another, or none")
        meta = self._model.meta
        self.name = f"{meta['lang']}_{meta['name']}-{meta['version']}"

    def parse(self, sentences: Iterable[Sequence[str]]) -> Iterator[Tree]:
        """One tree for each list of words."""
        from spacy.tokens import Doc

        # Marked as one sentence each, or the parser would split a clumsy question into a forest.
        documents = (
            Doc(self._model.vocab, words=list(words), sent_starts=[index == 0 for index in range(len(words))])
            for words in sentences
        )
        for document in self._model.pipe(documents, batch_size=_BATCH_SIZE):
            yield Tree([token.head.i for token in document], [token.dep_ for token in document])

    def common_words(self, count: int) -> set[str]:
        """The first lower-case words that have a vector. spaCy's models list the commonest first."""
        vocabulary = self._model.vocab
        words = (vocabulary.strings[key] for key in vocabulary.vectors.key2row)
        return set(itertools.islice((word for word in words if word.isalpha() and word.islower()), count))

    def word_vectors(self, words: Iterable[str]) -> WordVectors | None:
        """The model's vectors for the words that have one. None if it has none at all."""
        vocabulary = self._model.vocab
        if not vocabulary.vectors_length:
            return None
        known = sorted(word for word in words if vocabulary.has_vector(word))
        vectors = np.array([vocabulary.get_vector(word) for word in known], np.float32)
        return WordVectors(known, vectors.reshape(len(known), vocabulary.vectors_length))
