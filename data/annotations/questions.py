"""What every reader gives."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

# How a reference finds its image: COCO's numbering alone, or the general rules.
Naming = Literal["coco", "any"]


class Question(NamedTuple):
    """`answers` has one entry per person asked, and none for a test server's question."""

    id: str
    image: str
    naming: Naming
    text: str
    answers: tuple[str, ...] = ()
    main_answer: str | None = None
    answer_type: str | None = None
    question_type: str | None = None


class Split(NamedTuple):
    """Files that a reader has recognised as one split, and has not read yet."""

    name: str
    files: tuple[Path, ...]
    read: Callable[[], list[Question]]
