"""VQA v1 and v2: a questions file, and an annotations file unless it is a test split."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import Annotation, Split, commonest, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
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
        splits.append(Split(name, (path, *partners), partial(_read, path, partners)))
    return splits


def _role(text: bytes) -> str:
    for role, key in (("annotations", "annotations"), ("multiple choice", "multiple_choices"), ("questions",) * 2):
        if re.search(rf'"{key}"\s*:\s*\['.encode(), text):
            return role
    return "other"


def _read(questions_path: Path, annotation_paths: list[Path]) -> list[Annotation]:
    if len(annotation_paths) > 1:
        names = ", ".join(map(str, annotation_paths))
        raise RegionfeatError(f"several files could answer {questions_path}: {names}. Name the two files to read")
    document = _document(questions_path, "questions")
    naming = _naming(document.get("data_type"), questions_path)
    questions = []
    for number, record in enumerate(document["questions"], start=1):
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


def _document(path: Path, key: str) -> dict[str, Any]:
    document = read_json(path, _compact)
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise RegionfeatError(f"{path} is not a JSON object with a list of {key}, as VQA's files are")
    return document


def _naming(data_type: object, path: Path) -> Naming:
    stated = str(data_type or path.name).lower()
    if "coco" in stated:
        return "coco"
    if "abstract" in stated:
        return "abstract"
    return "file-names" if data_type else "any"


def _answered(questions: list[Annotation], path: Path) -> list[Annotation]:
    records: dict[str, tuple[str, tuple[Any, ...]]] = {}
    for number, record in enumerate(_document(path, "annotations")["annotations"], start=1):
        try:
            answers = record["answers"]
            if not (isinstance(answers, list) and answers and all(isinstance(answer, str) for answer in answers)):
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


def _compact(record: dict[str, Any]) -> Any:
    """Keep only the text of each of the millions of answers, which cuts memory to a fifth."""
    answer = record.get("answer")
    return sys.intern(str(answer)) if isinstance(answer, str | int) and "question_id" not in record else record
