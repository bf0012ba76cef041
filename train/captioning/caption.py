"""A generated caption, and where its captioner looked for each word. Loads no torch."""

from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.data.dataset.words import caption_text


class Caption(NamedTuple):
    words: list[str]
    attention: Sequence[list[float]] = ()  # for each word: on the regions that the head was given, or on `attributes`
    attributes: list[str] | None = None  # semantic attention's

    @property
    def text(self) -> str:
        return caption_text(self.words)
