"""Lays a dependency tree out. Its words run down the page, so a sentence of any length fits any window."""

from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.pages.drawing.shapes import shortened, text_width

_WORD_SIZE, _RELATION_SIZE = 14, 11
_LINE_HEIGHT = 21
_LEVEL_WIDTH = 14


class Arc(NamedTuple):
    head: int
    dependent: int
    relation: str
    start: float
    end: float
    reach: float


class TreeDrawing(NamedTuple):
    """Words start at x = 0. Arcs reach out to the left, and each relation's name stands right of its dependent."""

    left: float
    width: float
    height: float
    relations_x: float
    words: list[tuple[str, float]]  # each with its y
    arcs: list[Arc]


def draw_tree(words: Sequence[str], heads: Sequence[int], relations: Sequence[str]) -> TreeDrawing:
    names, lines = list(map(shortened, words)), [(word + 0.5) * _LINE_HEIGHT for word in range(len(words))]
    levels, arcs = [0] * len(words), []  # of the widest arc past the gap after each word
    for word in sorted(range(len(words)), key=lambda word: abs(heads[word] - word)):
        low, high = sorted((word, heads[word]))
        if low < high:
            level = max(levels[low:high]) + 1
            levels[low:high] = [level] * (high - low)
            start = lines[heads[word]] + (5 if word > heads[word] else -5)  # beside the arrow that arrives there
            arcs.append(Arc(heads[word], word, relations[word], start, lines[word], (level + 1) * _LEVEL_WIDTH))
    arcs.sort(key=lambda arc: arc.dependent)  # the order of the Tab key
    left = (max(levels) + 1) * _LEVEL_WIDTH + 2
    relations_x = max(text_width(name, _WORD_SIZE) for name in names) + 14
    width = left + relations_x + max(text_width(relation, _RELATION_SIZE) for relation in relations) + 8
    return TreeDrawing(-left, width, len(words) * _LINE_HEIGHT, relations_x, list(zip(names, lines, strict=True)), arcs)
