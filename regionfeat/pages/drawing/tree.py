"""Lays a dependency tree out as arcs over its words."""

from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.pages.drawing.shapes import shortened, text_width

_WORD_SIZE = 14
_NARROWEST_WORD = 62
_LEVEL_HEIGHT = 20


class Arc(NamedTuple):
    head: int
    dependent: int
    relation: str
    start: float
    end: float
    height: float


class TreeDrawing(NamedTuple):
    """Words stand under y = 0, and arcs rise over it."""

    width: float
    height: float
    words: list[tuple[str, float]]  # each with its centre
    arcs: list[Arc]


def draw_tree(words: Sequence[str], heads: Sequence[int], relations: Sequence[str]) -> TreeDrawing:
    names, centres, width = list(map(shortened, words)), [], 0.0
    for name in names:
        room = max(text_width(name, _WORD_SIZE) + 14, _NARROWEST_WORD)
        centres.append(width + room / 2)
        width += room
    levels, arcs = [0] * len(words), []  # of the highest arc over the gap after each word
    for word in sorted(range(len(words)), key=lambda word: abs(heads[word] - word)):
        low, high = sorted((word, heads[word]))
        if low < high:
            level = max(levels[low:high]) + 1
            levels[low:high] = [level] * (high - low)
            start = centres[heads[word]] + (6 if word > heads[word] else -6)  # beside the arrow that arrives there
            arcs.append(Arc(heads[word], word, relations[word], start, centres[word], level * _LEVEL_HEIGHT))
    return TreeDrawing(width, max(levels, default=0) * _LEVEL_HEIGHT + 10, list(zip(names, centres, strict=True)), arcs)
