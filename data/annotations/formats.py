"""Recognises a data set's files, and reads the one split that is asked for."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations import cocoqa, daquar, gqa, table, visual_genome, vqa
from regionfeat.data.annotations.questions import Question, Split
from regionfeat.data.errors import RegionfeatError, SettingError

FORMATS: dict[str, Callable[[Sequence[Path]], list[Split]]] = {
    "vqa": vqa.find_splits,
    "cocoqa": cocoqa.find_splits,
    "gqa": gqa.find_splits,
    "daquar": daquar.find_splits,
    "visual-genome": visual_genome.find_splits,
    "table": table.find_splits,
}
LONGEST_TEXT = 2000

_FOLDER_DEPTH = 3


class Annotations(NamedTuple):
    format: str
    split: str
    questions: list[Question]
    coco_of_genome: dict[str, int | None]  # COCO's number for a Visual Genome id


def read_annotations(paths: Sequence[Path], split: str | None = None, format: str | None = None) -> Annotations:
    """Read files or folders. The split "train" also finds "train2014" and "train_balanced"."""
    if format is not None and format not in FORMATS:
        raise SettingError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    files = list(dict.fromkeys(file for path in paths for file in _files(path, _FOLDER_DEPTH)))
    formats = [format] if format else list(FORMATS)
    found = [(name, candidate) for name in formats for candidate in FORMATS[name](files)]
    if any(name != "table" for name, _ in found):  # A data set's folder often holds a stray table.
        found = [(name, candidate) for name, candidate in found if name != "table" or candidate.files[0] in paths]
    where = ", ".join(map(str, paths))
    if not found:
        raise RegionfeatError(f"no questions in {where}. Give the unpacked files of one of: {', '.join(formats)}")

    chosen = [pair for pair in found if split is None or _is_named(pair[1], split)]
    if len(chosen) != 1:
        listing = "; ".join(f"{name} {candidate.name} ({candidate.files[0]})" for name, candidate in chosen or found)
        problem = "holds several splits" if chosen else f"has no split {split!r}. It holds"
        raise RegionfeatError(f"{where} {problem}: {listing}. Choose one with --split or --format, or name its files")
    format, only = chosen[0]
    questions = only.read()
    _check(questions, only.files[0])
    genome = questions[0].naming == "visual-genome"
    return Annotations(format, only.name, questions, visual_genome.coco_numbers(files) if genome else {})


def _is_named(split: Split, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(name)}(\d{{4}}|_balanced)?", split.name, re.IGNORECASE) is not None


def _files(path: Path, depth: int) -> Iterator[Path]:
    if not path.exists():
        raise RegionfeatError(f"{path} does not exist")
    if not path.is_dir():
        yield path
    elif depth:
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.exists():
                yield from _files(child, depth - 1)


def _check(questions: list[Question], path: Path) -> None:
    if not questions:
        raise RegionfeatError(f"{path} holds no questions")
    for question in questions:
        if len(question.text) > LONGEST_TEXT:
            raise RegionfeatError(f"{path}: question {question.id} is over the limit of {LONGEST_TEXT:,} characters")
    [(commonest, count)] = Counter(question.id for question in questions).most_common(1)
    if count > 1:
        raise RegionfeatError(f"{path}: {count} questions have the id {commonest}")
