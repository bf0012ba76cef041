"""GQA's questions: JSON objects from question id to record. `train_all` comes as several files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import Annotation, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json

_PART = re.compile(r"(.*_questions)_([0-9]+)\.json", re.IGNORECASE)


def find_splits(files: Sequence[Path]) -> list[Split]:
    """A file that is named as one of a split's parts is read with it whatever it holds, so that none is skipped."""
    by_name = defaultdict(list)
    for path in files:
        if has_key(text := glance(path), "imageId") and has_key(text, "question"):
            by_name[_split_name(path)].append(path)
    for path in files:
        parts = by_name.get(_split_name(path), [path])
        if _PART.fullmatch(path.name) and path not in parts:
            parts.append(path)
    return [Split(name, tuple(paths), partial(_read, paths)) for name, paths in by_name.items()]


def _split_name(path: Path) -> str:
    return re.sub(r"_questions.*", "", path.stem.lower())


def missing_part(paths: Sequence[Path]) -> str | None:
    """The name of a part whose number is lower than another's, and which is not there."""
    numbered = {int(match[2]): match[1] for path in paths if (match := _PART.fullmatch(path.name))}
    absent = min(set(range(len(numbered))) - numbered.keys(), default=None)
    return None if absent is None else f"{numbered[max(numbered)]}_{absent}.json"


def _read(paths: list[Path]) -> list[Annotation]:
    questions = []
    for path in paths:
        records = read_json(path, _compact)
        if not (isinstance(records, dict) and records):
            raise RegionfeatError(f"{path} is not a JSON object from question id to question, as GQA's files are")
        for question_id, record in records.items():
            if not isinstance(record, Annotation):
                raise RegionfeatError(f"{path}: question {question_id} needs imageId and the question's text")
            questions.append(Annotation(question_id, *record[1:]))
    return questions


def _compact(record: dict[str, Any]) -> Any:
    """Drop each question's program as soon as it is read."""
    if "imageId" not in record or not isinstance(record.get("question"), str):
        return record
    answer = plain_text(record.get("answer")) or None
    structure = record["types"].get("structural") if isinstance(record.get("types"), dict) else None
    return Annotation(
        id="",
        image=plain_text(record["imageId"]),
        naming="visual-genome",
        text=record["question"].strip(),
        answers=() if answer is None else (answer,),
        main_answer=answer,
        answer_type=structure and ("open" if structure == "query" else "binary"),
        question_type=structure,
        scored=bool(record.get("isBalanced", True)),
    )
