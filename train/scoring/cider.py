"""CIDEr-D (Vedantam et al., 2015), on whole batches at once, since it is also the self-critical reward."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ORDERS = 4
_LENGTH_SIGMA = 6.0
_SCALE = 10.0

# Two numbers share one integer, so that pairs sort and compare as fast as numbers do.
_SHIFT = 32
_LOW = (1 << _SHIFT) - 1

_Integers = NDArray[np.int64]


class _Grams(NamedTuple):
    """The n-grams of one order in some sentences."""

    keys: _Integers  # distinct and sorted: the row of its first n - 1 words in the order below, and its last word
    rows: NDArray[np.int32]  # each occurrence's row in `keys`
    sentences: NDArray[np.int32]  # each occurrence's sentence


class CiderD:
    """`references` holds each image's captions, as tokens. They fix the document frequencies.

    Only their words and the frequencies are kept. Weighing a batch's references anew costs little, and keeping every
    reference's weights would take several times the memory.
    """

    def __init__(self, references: Sequence[Sequence[Sequence[str]]]) -> None:
        captions = list(chain.from_iterable(references))
        numbers: dict[str, int] = defaultdict(count().__next__)
        self._words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(captions)), np.int32)
        self._numbers = dict(numbers)
        self._lengths, self._caption_counts = _lengths(captions), _lengths(references)
        self._first_words, self._first_captions = _starts(self._lengths), _starts(self._caption_counts)
        self._log_images = np.log(max(1, len(references)))
        image_of = _owners(self._caption_counts)
        self._frequencies = [
            (grams.keys, _document_frequencies(grams, image_of)) for grams in _grams(self._words, self._lengths)
        ]

    def scores(self, candidates: Sequence[Sequence[str]], images: Sequence[int]) -> NDArray[np.float64]:
        """Each candidate's score against the references of its image, which is a row of `references`."""
        if len(candidates) != len(images):
            raise ValueError(f"{len(candidates)} candidates need as many images, not {len(images)}")
        distinct, image_rows = np.unique(np.asarray(images, np.int64), return_inverse=True)
        counts = self._caption_counts[distinct]
        captions = _ranges(self._first_captions[distinct], counts)
        reference_words = self._words[_ranges(self._first_words[captions], self._lengths[captions])]
        # The batch's sentences are the candidates, then their references.
        words = np.concatenate([self._encode(candidates), reference_words])
        lengths = np.concatenate([_lengths(candidates), self._lengths[captions]])
        ours = _owners(counts[image_rows])
        theirs = len(candidates) + _ranges(_starts(counts)[image_rows], counts[image_rows])

        similarity = sum(_cosines(grams, idf, ours, theirs, len(lengths)) for grams, idf in self._weigh(words, lengths))
        bigrams = np.maximum(lengths - 1, 0)  # COCO's scorer measures length in these
        penalty = np.exp(-((bigrams[ours] - bigrams[theirs]) ** 2) / (2 * _LENGTH_SIGMA**2))
        totals = np.bincount(ours, similarity * penalty, len(candidates))
        return totals * (_SCALE / _ORDERS) / np.maximum(counts[image_rows], 1)

    def _encode(self, sentences: Sequence[Sequence[str]]) -> NDArray[np.int32]:
        """Unseen words match nothing, but are told apart, because repeats weigh more in a candidate's norm."""
        known = self._numbers
        unseen: dict[str, int] = defaultdict(count(len(known)).__next__)
        return np.array([known[w] if w in known else unseen[w] for w in chain.from_iterable(sentences)], np.int32)

    def _weigh(self, words: NDArray[np.int32], lengths: _Integers) -> Iterator[tuple[_Grams, NDArray[np.float64]]]:
        """A batch's n-grams of each order, with their inverse document frequencies."""
        rows = np.zeros(1, np.int64)  # where each of the batch's keys is among the references' keys, or -1
        for grams, (keys, frequencies) in zip(_grams(words, lengths), self._frequencies, strict=True):
            rows = _find(keys, _pack(rows[grams.keys >> _SHIFT], grams.keys & _LOW))
            idf = np.full(len(rows), self._log_images)
            idf[rows >= 0] -= np.log(frequencies[rows[rows >= 0]])
            yield grams, idf


def _grams(words: NDArray[np.int32], lengths: _Integers) -> Iterator[_Grams]:
    sentence_of = _owners(lengths)
    ends = np.arange(len(words), dtype=np.int32)
    rows = np.zeros(len(words), np.int32)
    continues = np.append(sentence_of[1:] == sentence_of[:-1], False)
    for _ in range(_ORDERS):
        keys, rows = _distinct(_pack(rows, words[ends]))
        yield _Grams(keys, rows, sentence_of[ends])
        longer = continues[ends]
        ends, rows = ends[longer] + 1, rows[longer]


def _document_frequencies(grams: _Grams, image_of: NDArray[np.int32]) -> NDArray[np.int32]:
    pairs = _pack(grams.rows, image_of[grams.sentences])
    pairs.sort()
    return np.bincount(pairs[_firsts(pairs)] >> _SHIFT).astype(np.int32)


def _cosines(
    grams: _Grams, idf: NDArray[np.float64], ours: NDArray[np.int32], theirs: _Integers, sentences: int
) -> NDArray[np.float64]:
    """For each pair of sentences, the cosine of their weights, with ours clipped to theirs."""
    entries, repeats = np.unique(_pack(grams.sentences, grams.rows), return_counts=True)
    owners, rows = entries >> _SHIFT, entries & _LOW
    weights = repeats * idf[rows]
    sizes = np.bincount(owners, minlength=sentences)
    pairs, own = _owners(sizes[ours]), _ranges(_starts(sizes)[ours], sizes[ours])
    other = _find(entries, _pack(theirs[pairs], rows[own]))
    shared = other >= 0
    own_weights, other_weights = weights[own[shared]], weights[other[shared]]
    products = np.bincount(pairs[shared], np.minimum(own_weights, other_weights) * other_weights, len(ours))
    norms = np.sqrt(np.bincount(owners, weights**2, sentences))
    norms[norms == 0] = 1
    return products / (norms[ours] * norms[theirs])


def _pack(high: NDArray[np.integer], low: NDArray[np.integer]) -> _Integers:
    packed = high.astype(np.int64)
    packed <<= _SHIFT
    packed |= low
    return packed


def _distinct(values: _Integers) -> tuple[_Integers, NDArray[np.int32]]:
    """`np.unique` with its inverse, in half the memory."""
    order = values.argsort()
    values = values[order]
    firsts, rows = _firsts(values), np.empty(len(values), np.int32)
    rows[order] = firsts.cumsum(dtype=np.int32) - 1
    return values[firsts], rows


def _firsts(ordered: _Integers) -> NDArray[np.bool_]:
    firsts = np.ones(len(ordered), np.bool_)
    firsts[1:] = ordered[1:] != ordered[:-1]
    return firsts


def _find(ordered: _Integers, wanted: _Integers) -> _Integers:
    """Each wanted value's row, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    rows = np.minimum(ordered.searchsorted(wanted), len(ordered) - 1)
    return np.where(ordered[rows] == wanted, rows, -1)


def _lengths(sequences: Sequence[Sequence[object]]) -> _Integers:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _starts(sizes: _Integers) -> _Integers:
    return sizes.cumsum() - sizes


def _owners(sizes: _Integers) -> NDArray[np.int32]:
    """For groups laid end to end, each member's group."""
    return np.arange(len(sizes), dtype=np.int32).repeat(sizes)


def _ranges(starts: _Integers, sizes: _Integers) -> _Integers:
    """The ranges, laid end to end."""
    return np.arange(sizes.sum()) + (starts - _starts(sizes)).repeat(sizes)
