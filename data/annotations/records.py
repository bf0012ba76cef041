"""What every reader gives."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Naming, Numbering, Task

NUMBERINGS = get_args(Numbering)

UNITS: dict[Task, str] = {"answering": "question", "captioning": "caption"}
LONGEST_TEXT = 2000  # of a question, a caption, an answer or an id
MOST_ANSWERS = 1000  # to one question
WHOLE = "all"  # the name of the split that holds every other


_USUAL_SPLIT = dict.fromkeys(("dev", "valid", "validate", "validation"), "val") | {
    "training": "train",
    "restval": "train",
}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id(?:ate|ation)?)?|test(?:-?dev)?|dev)(?![a-z])")


class SeveralSplitsError(RegionfeatError):
    """The annotations hold several splits, and none was chosen."""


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
    credits: tuple[float, ...] | None = None  # what each answer earns, if the file says; it may then have none


class Flaw(NamedTuple):
    """A record that cannot be read. If its problem is `UNANSWERED` it has been read, and may be a test server's."""

    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}"


UNANSWERED = "there is no answer"


def same_split(first: str, second: str) -> bool:
    """In any letter case, and under any of its usual names. "train" is also "train2014", and Karpathy's "restval"."""
    first, second = first.lower(), second.lower()
    if not (first[-4:].isdecimal() and second[-4:].isdecimal()):
        first, second = (re.sub(r"(?<=[a-z])\d{4}$", "", name) for name in (first, second))
    return _USUAL_SPLIT.get(first, first) == _USUAL_SPLIT.get(second, second)


def split_word(name: str) -> str | None:
    """The split that a file's or a sheet's name speaks of, if it speaks of just one."""
    words = _SPLIT_WORD.findall(name.lower())
    return words[0] if len(words) == 1 else None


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
    read: Callable[[], Iterable[Annotation | Flaw]]
    task: Task = "answering"
    default: bool = False  # preferred to its data set's other splits when none is asked for
    image_list: Path | None = None  # names the images whose records it is
    lacks: str | None = None  # parts that belong with these files
