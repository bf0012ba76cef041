"""The user's own questions: CSV, TSV or JSON Lines with `image`, `question` and, unless unanswered, `answer`."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.questions import Question, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_text

_SPREADSHEETS = (".csv", ".tsv", ".tab")
_JSON_LINES = (".jsonl", ".ndjson")
_SEPARATORS = ",\t;|"
_REQUIRED = {"image", "question"}
_SYNONYMS = {"image_id": "image", "answers": "answer", "question_id": "id", "answer_type": "type"}
_LINES_BEFORE_HEADER = 30

Row = tuple[int, dict[str, Any]]  # with its line number


def find_splits(files: Sequence[Path]) -> list[Split]:
    """Each file is a split, named by its stem. A .txt file counts only if it has the header."""
    tables = [
        path
        for path in files
        if path.suffix.lower() in _SPREADSHEETS + _JSON_LINES or (path.suffix.lower() == ".txt" and _has_header(path))
    ]
    return [Split(path.stem, (path,), partial(_read, path)) for path in tables]


def _has_header(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _find_header(file.read(4096)) is not None


def _read(path: Path) -> list[Question]:
    text = read_text(path)
    rows = _json_rows(text, path) if path.suffix.lower() in _JSON_LINES else _spreadsheet_rows(text, path)
    questions: list[Question] = []
    for line, row in rows:
        cells = {name: _text(row.get(name), path, line) for name in ("id", "image", "question", "type")}
        if absent := [name for name in sorted(_REQUIRED) if not cells[name]]:
            raise RegionfeatError(f"{path}, line {line}: there is no {absent[0]}")
        given = row["answer"] if isinstance(row.get("answer"), list) else [row.get("answer")]
        answers = tuple(filter(None, (_text(answer, path, line) for answer in given)))
        main = max(answers, key=answers.count, default=None)
        question_id, image = cells["id"] or str(len(questions)), cells["image"].replace("\\", "/")
        questions.append(Question(question_id, image, "any", cells["question"], answers, main, cells["type"] or None))
    return questions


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
            if set(columns) >= _REQUIRED:
                return line, separator, columns
    return None


def _spreadsheet_rows(text: str, path: Path) -> Iterator[Row]:
    header = _find_header(text)
    if header is None:
        raise RegionfeatError(f"{path} has no header row with the columns image, question and answer")
    header_line, separator, columns = header
    if repeated := [name for name in (*_REQUIRED, "answer") if columns.count(name) > 1]:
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
