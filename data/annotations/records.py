"""What every reader gives."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Naming, Numbering, Task

NUMBERINGS = get_args(Numbering)

UNITS: dict[Task, str] = {"answering": "question", "captioning": "caption"}
WHOLE = "all"  # the name of the split that holds every other


class BrokenRecordError(RegionfeatError):
    """One record cannot be read. The others are unaffected."""


class Annotation(NamedTuple):
    """A question or a caption. `answers` has an entry for each person asked, and none for a test server's question."""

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
    read: Callable[[], list[Annotation]]
    task: Task = "answering"
    default: bool = False  # preferred to its data set's other splits when none is asked for
