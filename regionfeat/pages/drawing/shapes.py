"""Rectangles and the room that text needs. Pages are laid out here, with no browser to measure it."""

import unicodedata
from typing import NamedTuple

_LONGEST_LABEL = 24


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    def overlaps(self, other: "Rectangle") -> bool:
        sideways = self.x < other.x + other.width and other.x < self.x + self.width
        return sideways and self.y < other.y + other.height and other.y < self.y + self.height


def text_width(text: str, size: float) -> float:
    """Generous for the usual sans-serif fonts."""
    return size * sum(map(_ems, text))


def shortened(text: str) -> str:
    """Cut in the middle, since it is the end that tells two alike apart."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else text[: half - 1] + "\N{HORIZONTAL ELLIPSIS}" + text[-half:]


def _ems(character: str) -> float:
    if character in "mwMW%#\N{HORIZONTAL ELLIPSIS}" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.35 if character in "ijlftr .," else 0.7 if character.isupper() else 0.6
