"""The words of a whole column of texts."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.dataset.words import caption_tokens, tokenise
from regionfeat.data.manifests.schemas import Task


def words_of_texts(texts: pa.ChunkedArray, task: Task, tokeniser: int) -> pa.Array:
    """A list for each. No word of a question looks across a space, so each distinct piece is tokenised once."""
    if task == "captioning":
        return _each_distinct(texts.combine_chunks(), lambda text: caption_tokens(text, tokeniser))
    pieces = pc.split_pattern(texts.combine_chunks(), " ")
    words = _each_distinct(pieces.flatten(), lambda piece: tokenise(piece, tokeniser))
    return pa.ListArray.from_arrays(np.asarray(words.offsets)[pieces.offsets.to_numpy()], words.values)


def _each_distinct(texts: pa.Array, words_of: Callable[[str], list[str]]) -> pa.Array:
    encoded = texts.dictionary_encode()
    return pa.array(map(words_of, encoded.dictionary.to_pylist()), pa.list_(pa.string())).take(encoded.indices)
