"""Word vectors for labels. A run keeps those of common words too, for the labels of detectors that it never saw."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import file_digest
from regionfeat.graphs.defaults import NO_VECTORS, PARSER
from regionfeat.graphs.glove import read_glove
from regionfeat.graphs.parsing import Parser

_COMMON_WORDS, _COMMON_WORDS_BESIDE_LABELS = 50_000, 6000
_NONE = WordVectors([], np.zeros((0, 1), np.float32))

_log = logging.getLogger(__name__)


def label_words(
    source: str | os.PathLike[str] | None, labels: Sequence[str], others: Sequence[str] = ()
) -> tuple[WordVectors, str | None]:
    """Standardised vectors of the labels' words and of common ones, and a name for their source.

    `source` is a GloVe text file, a spaCy model, or "none". By default it is the parser's model, if that is installed.
    With `others`, the labels of the detectors that it is for, far fewer common words are needed.
    """
    if source == NO_VECTORS:
        return _NONE, None
    own = {word for label in labels for word in tokenise(label)}
    wanted = own | {word for label in others for word in tokenise(label)}
    common = _COMMON_WORDS_BESIDE_LABELS if others else _COMMON_WORDS
    if source is not None and Path(source).is_file():
        found, name = read_glove(Path(source), wanted, common), f"file {file_digest(Path(source))[:16]}"
    else:
        try:
            model = Parser(os.fspath(source or PARSER))
        except RegionfeatError as error:
            if source is not None:
                raise RegionfeatError(f"--vectors {source} is neither a GloVe file nor a spaCy model") from error
            _log.warning(
                "%s is not installed, so labels are learned from scratch, and one that is not in the annotations will "
                "count as unknown. Install it, or pass --vectors with a GloVe file",
                PARSER,
            )
            return _NONE, None
        found, name = model.word_vectors(wanted | model.common_words(common)) or _NONE, model.name
    rows = [row for row, word in enumerate(found.words) if word in own]
    if len(rows) < 2:
        raise RegionfeatError(f"{source or PARSER} has no vectors for these labels; pass other --vectors, or none")
    _log.info("Found vectors for %s of the labels' %s words", f"{len(rows):,}", f"{len(own):,}")
    vectors = found.vectors / np.linalg.norm(found.vectors, axis=1, keepdims=True).clip(min=1e-6)
    vectors -= vectors[rows].mean(axis=0)  # what all names of things share says nothing
    return WordVectors(found.words, vectors / max(vectors[rows].std(), 1e-6)), name


def label_vectors(labels: Sequence[str], rows: Mapping[str, int], vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """The mean of each label's words' vectors, (labels, width); zero where none has one."""
    means = np.zeros((len(labels), vectors.shape[1]), np.float32)
    for number, label in enumerate(labels):
        if known := [rows[word] for word in tokenise(label) if word in rows]:
            means[number] = vectors[known].mean(axis=0)
    return means
