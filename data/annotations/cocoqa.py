"""Toronto COCO-QA: a folder per split, of four line-aligned text files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.records import Annotation, Split
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_text

_NAMES = ("questions.txt", "img_ids.txt", "answers.txt", "types.txt")
_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}


def find_splits(files: Sequence[Path]) -> list[Split]:
    splits = []
    for folder in sorted({path.parent for path in files if path.name.lower() == _NAMES[0]}):
        paths = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.name.lower() in _NAMES}
        splits.append(Split(folder.resolve().name, tuple(paths.values()), partial(_read, folder, paths)))
    return splits


def _read(folder: Path, paths: dict[str, Path]) -> list[Annotation]:
    if "img_ids.txt" not in paths:
        raise RegionfeatError(f"{folder} has COCO-QA's questions.txt, but no img_ids.txt")
    columns = _aligned({name: read_text(path).split("\n") for name, path in paths.items()}, folder)
    absent = [None] * len(columns["questions.txt"])
    questions = []
    rows = zip(*(columns[name] for name in _NAMES[:2]), *(columns.get(n, absent) for n in _NAMES[2:]), strict=True)
    for number, (text, image, answer, kind) in enumerate(rows):
        if not image.isdecimal():
            raise RegionfeatError(f"{paths['img_ids.txt']}: entry {number + 1}, {image[:40]!r}, is not a COCO number")
        if kind is not None and kind not in _TYPES:
            raise RegionfeatError(f"{paths['types.txt']}: entry {number + 1}, {kind[:40]!r}, is not 0, 1, 2 or 3")
        answers = () if answer is None else (answer,)
        questions.append(Annotation(str(number), image, "coco", text, answers, answer, _TYPES.get(kind or "")))
    return questions


def _aligned(lines: dict[str, list[str]], folder: Path) -> dict[str, list[str]]:
    """Without blank lines. One that stands for a missing value leaves its file short, and so is caught."""
    columns = {name: [line.strip() for line in column if line.strip()] for name, column in lines.items()}
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise RegionfeatError(f"the files in {folder} must have a line for each question, but {counts}")
    return columns
