"""The user's own CSV, TSV or JSON Lines: `image` with `question` and usually `answer`, or `image` with `caption`."""

import csv
import io
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.questions import UNITS, Question, Split, Task, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_text

_SPREADSHEETS = (".csv", ".tsv", ".tab")
_JSON_LINES = (".jsonl", ".ndjson")
_SEPARATORS = ",\t;|"
_SYNONYMS = {
    "image_id": "image",
    "answers": "answer",
    "question_id": "id",
    "answer_type": "type",
    "captions": "caption",
}
_LINES_BEFORE_HEADER = 30

Row = tuple[int, dict[str, Any]]  # with its line number


def find_splits(files: Sequence[Path]) -> list[Split]:
    """Each file is a split, named by its stem. A .txt file counts only if it has the header."""
    splits = []
    for path in files:
        if (suffix := path.suffix.lower()) in (*_SPREADSHEETS, *_JSON_LINES, ".txt"):
            task = _task(_first_columns(path))
            if task == "captioning":
                splits.append(Split(path.stem, (path,), partial(_read_captions, path), task))
            elif task or suffix != ".txt":
                splits.append(Split(path.stem, (path,), partial(_read_questions, path)))
    return splits


def _task(columns: Collection[str]) -> Task | None:
    """A table with both questions and captions is one of questions."""
    return next((task for task, column in UNITS.items() if "image" in columns and column in columns), None)


def _first_columns(path: Path) -> Collection[str]:
    """Empty for a malformed file, whose fault is reported only if it is the one to be read."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if path.suffix.lower() not in _JSON_LINES:
            header = _find_header(file.read(4096))
            return header[2] if header else ()
        try:
            return next(_json_rows(next(filter(str.strip, file), "{}"), path))[1]
        except RegionfeatError:
            return ()


def _read_questions(path: Path) -> list[Question]:
    questions: list[Question] = []
    for line, image, row in _rows(path):
        cells = {name: _text(row.get(name), path, line) for name in ("id", "question", "type")}
        if not cells["question"]:
            wanted = "question" if questions else "question or caption"  # the first record decides which
            raise RegionfeatError(f"{path}, line {line}: there is no {wanted}")
        answers = _texts(row.get("answer"), path, line)
        main = max(answers, key=answers.count, default=None)
        question_id = cells["id"] or str(len(questions))
        questions.append(Question(question_id, image, "any", cells["question"], answers, main, cells["type"] or None))
    return questions


def _read_captions(path: Path) -> list[Question]:
    captions = []
    for line, image, row in _rows(path):
        if not (texts := _texts(row.get("caption"), path, line)):
            raise RegionfeatError(f"{path}, line {line}: there is no caption")
        captions += [Caption(image, image, "any", text) for text in texts]
    return with_ids(captions)


def _rows(path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each with its line number and its image."""
    text = read_text(path)
    for line, row in _json_rows(text, path) if path.suffix.lower() in _JSON_LINES else _spreadsheet_rows(text, path):
        if not (image := _text(row.get("image"), path, line)):
            raise RegionfeatError(f"{path}, line {line}: there is no image")
        yield line, image.replace("\\", "/"), row


def _texts(value: object, path: Path, line: int) -> tuple[str, ...]:
    return tuple(filter(None, (_text(one, path, line) for one in (value if isinstance(value, list) else [value]))))


def _text(value: object, path: Path, line: int) -> str:
    if isinstance(value, dict | list):
        raise RegionfeatError(f"{path}, line {line}: expected text or a number, not {json.dumps(value)[:40]}")
    return plain_text(value)


@lru_cache
def _columns(*headings: str) -> list[str]:
    """A synonym counts only where the name itself is absent, so "image" wins over "image_id"."""
    names = ["_".join(heading.lower().split()) for heading in headings]
    return [name if _SYNONYMS.get(name) in names else _SYNONYMS.get(name, name) for name in names]


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    for line, content in enumerate(text.split("\n"), start=1):
        if content.strip():
            try:
                record = json.loads(content)
                yield line, dict(zip(_columns(*record.keys()), record.values(), strict=True))
            except (json.JSONDecodeError, AttributeError) as error:
                raise RegionfeatError(f"{path}, line {line}: expected one JSON object") from error


def _find_header(text: str) -> tuple[int, str, list[str]] | None:
    """The header's line, its separator, and its columns. A title may stand above it."""
    for line, content in enumerate(itertools.islice(io.StringIO(text), _LINES_BEFORE_HEADER), start=1):
        for separator in _SEPARATORS:
            columns = _columns(*next(csv.reader([content[:4096]], delimiter=separator, skipinitialspace=True), []))
            if _task(columns):
                return line, separator, columns
    return None


def _spreadsheet_rows(text: str, path: Path) -> Iterator[Row]:
    header = _find_header(text)
    if header is None:
        raise RegionfeatError(
            f"{path} has no header row with the columns image, question and answer, or image and caption"
        )
    header_line, separator, columns = header
    used = ("image", "question", "answer") if "question" in columns else ("image", "caption")
    if repeated := [name for name in used if columns.count(name) > 1]:
        raise RegionfeatError(f"{path}, line {header_line}: there are two {repeated[0]} columns; keep one")
    lines = itertools.islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    try:
        for cells in reader:
            line = header_line + reader.line_num
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise RegionfeatError(
                    f"{path}, line {line}: more cells than columns; quote text that holds {separator!r}"
                )
            if any(cell.strip() for cell in cells) and _columns(*cells) != columns:
                yield line, dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        line = header_line + reader.line_num
        raise RegionfeatError(f"{path}, line {line}: {error}; is a quotation mark out of place?") from error
