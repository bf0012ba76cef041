"""What every reader gives."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

# Whose numbers a reference uses. COCO's 42, an abstract scene's 42 and 42.jpg are three different pictures.
Naming = Literal["coco", "abstract", "visual-genome", "file-names", "any"]
NUMBERINGS = ("coco", "visual-genome")  # what a user can say that bare numbers are
Task = Literal["answering", "captioning"]

UNITS: dict[Task, str] = {"answering": "question", "captioning": "caption"}
WHOLE = "all"  # the name of the split that holds every other


class Question(NamedTuple):
    """`answers` has one entry per person asked, and none for a test server's question. A caption has none either."""

    id: str
    image: str
    naming: Naming
    text: str
    answers: tuple[str, ...] = ()
    main_answer: str | None = None
    answer_type: str | None = None
    question_type: str | None = None
    scored: bool = True  # GQA scores only its balanced questions


def commonest(answers: Iterable[str]) -> str | None:
    """Of equals, the first."""
    return next((answer for answer, _ in Counter(answers).most_common(1)), None)


def plain_text(value: object) -> str:
    """An id or answer as text. After a data frame, 42 comes as 42.0 and a missing value as NaN."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value).strip()


class Split(NamedTuple):
    """Files that a reader has recognised as one split, and has not read yet."""

    name: str
    files: tuple[Path, ...]
    read: Callable[[], list[Question]]
    task: Task = "answering"
    default: bool = False  # preferred to its data set's other splits when none is asked for
