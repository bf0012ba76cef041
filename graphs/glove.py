"""Word vectors from a text file in GloVe's format: a word and its numbers on each line."""

import re
from collections.abc import Set
from pathlib import Path

import numpy as np

from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

_LARGEST = 3.4e38  # that float32 holds


def read_glove(path: Path, words: Set[str], first: int = 0) -> WordVectors:
    """The vectors of those lower-case `words` that the file has, and of its `first` lines. No other is parsed."""
    _refuse_binary(path)
    found = {}
    width = 0
    # Published files hold a few words that are not valid UTF-8, and no question asks about those.
    with open_text(path, "replace") as lines:
        for number, line in enumerate(lines, start=1):
            word, *rest = line.split(maxsplit=1) or [""]
            wanted = number <= first or word.lower() in words
            if not rest or (width and not wanted):
                continue
            values = rest[0].split()
            if not width and (len(values) < 2 or not _is_number(values[-1])):
                continue  # a title, or word2vec's header of two counts
            width = width or len(values)
            if len(values) > width and not _is_number(values[0]):
                continue  # the 840B file has "words" with spaces in them
            if len(values) != width or not all(map(_is_number, values)):
                raise RegionfeatError(f"{path}, line {number}: expected a word and {width} numbers")
            if wanted and (word == word.lower() or word.lower() not in found):
                found[word.lower()] = np.array(values, np.float32)
    if not found:
        raise RegionfeatError(f"{path} has none of the words needed; is it a GloVe text file?")
    known = sorted(found)
    return WordVectors(known, np.stack([found[word] for word in known]))


def _refuse_binary(path: Path) -> None:
    with path.open("rb") as file:
        header, _, rest = file.read(4096).partition(b"\n")
    if re.fullmatch(rb"\d+ \d+", header) and re.search(rb"[\0-\x08\x0e-\x1f]", rest):
        raise RegionfeatError(
            f"{path} is binary word2vec; save it as text, with gensim's save_word2vec_format(binary=False)"
        )


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < _LARGEST
    except ValueError:
        return False
