"""VQA v1 and v2, OK-VQA and VQA-CP: a questions file, and an annotations file unless it is a test split."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.glance import are_side_by_side, glance, has_key
from regionfeat.data.annotations.records import Annotation, Split, commonest, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.json_stream import json_items
from regionfeat.data.manifests.schemas import Naming


def find_splits(files: Sequence[Path]) -> list[Split]:
    by_role: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in files:
        if has_key(text := glance(path), "question_id"):
            subtype = re.search(rb'"data_subtype"\s*:\s*"([\w-]+)"', text)
            in_name = re.search(r"(train|val|test-dev|test)\d*", path.name.lower())
            by_role[_role(text)][path] = subtype[1].decode() if subtype else in_name[0] if in_name else "unnamed"

    # Version 1's multiple-choice files repeat its open-ended questions.
    questions, annotations = by_role["questions"] or by_role["multiple choice"], by_role["annotations"]
    if annotations and not questions:
        raise RegionfeatError(f"{next(iter(annotations))} holds only VQA answers; give its questions file too")
    splits = []
    for path, name in questions.items():
        alone = len(questions) == len(annotations) == 1
        partners = [other for other, other_name in annotations.items() if other_name == name or alone]
        if not partners and any(are_side_by_side(glance(path), "question", key) for key in ("split", "label")):
            continue  # a table
        splits.append(Split(name, (path, *partners), partial(_read, path, partners)))
    return splits


def _role(text: bytes) -> str:
    """A file whose questions come with their answers is a table."""
    asks, answers = has_key(text, "question"), has_key(text, "answers") or has_key(text, "answer")
    if (asks and answers) or not has_key(text, "image_id"):
        return "annotations" if not asks and _has_list(text, "annotations") else "other"
    if text.lstrip().startswith(b"[") and has_key(text, "coco_split"):  # VQA-CP's are bare lists.
        return "questions" if asks else "annotations"
    for role, key in (("annotations", "annotations"), ("multiple choice", "multiple_choices"), ("questions",) * 2):
        if _has_list(text, key):
            return role
    return "other"


def _has_list(text: bytes, key: str) -> bool:
    return re.search(rf'"{key}"\s*:\s*\['.encode(), text) is not None


def _read(questions_path: Path, annotation_paths: list[Path]) -> list[Annotation]:
    if len(annotation_paths) > 1:
        names = ", ".join(map(str, annotation_paths))
        raise RegionfeatError(f"several files could answer {questions_path}: {names}. Name the two files to read")
    naming, questions = _naming(questions_path), []
    for number, record in _records(questions_path, "questions"):
        try:
            text = record["question"].strip()
            questions.append(
                Annotation(plain_text(record["question_id"]), plain_text(record["image_id"]), naming, text)
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise RegionfeatError(
                f"{questions_path}: question {number} needs question_id, image_id and the question's text"
            ) from error
    return _answered(questions, annotation_paths[0]) if annotation_paths else questions


def _records(path: Path, key: str) -> Iterator[tuple[int, Any]]:
    return ((item.number, item.value) for item in json_items(path) if item.number and item.key in (key, None))


def _naming(path: Path) -> Naming:
    data_type = re.search(rb'"data_type"\s*:\s*"([^"]+)"', ends := glance(path))
    stated = data_type[1].decode().lower() if data_type else path.name.lower()
    if "coco" in stated or has_key(ends, "coco_split"):
        return "coco"
    if "abstract" in stated:
        return "abstract"
    return "file-names" if data_type else "any"


def _answered(questions: list[Annotation], path: Path) -> list[Annotation]:
    records: dict[str, tuple[str, tuple[Any, ...]]] = {}
    for number, record in _records(path, "annotations"):
        try:
            if not (isinstance(record["answers"], list) and (answers := list(map(_answer, record["answers"])))):
                raise TypeError
            main = str(record.get("multiple_choice_answer") or commonest(answers))
            kinds = record.get("answer_type"), record.get("question_type")
            fields = (tuple(answers), main, *(None if kind is None else str(kind) for kind in kinds))
            records[plain_text(record["question_id"])] = (plain_text(record.get("image_id", "")), fields)
        except (KeyError, TypeError) as error:
            raise RegionfeatError(f"{path}: annotation {number} needs question_id and a list of answers") from error

    answered = []
    for question in questions:
        if question.id not in records or records[question.id][0] not in ("", question.image):
            raise RegionfeatError(
                f"{path} has no answers for question {question.id} on image {question.image}; "
                "is it of the same version and split as the questions?"
            )
        answered.append(Annotation(*question[:4], *records[question.id][1]))
    return answered


def _answer(given: Any) -> str:
    """One string serves each of the millions of repeats."""
    answer = given["answer"] if isinstance(given, dict) else given
    if not isinstance(answer, str | int):
        raise TypeError
    return sys.intern(str(answer))
