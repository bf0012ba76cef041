"""The rows of a CSV, TSV or JSON Lines file that names an image on each, as people and spreadsheets save it."""

import csv
import io
import itertools
import reprlib
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from regionfeat.data.annotations.records import plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import parse_json, read_text

_JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_JSON_LINES)
_SEPARATORS = ",\t;|"
_SYNONYMS = {
    **dict.fromkeys(("image_id", "file_name", "filename"), "image"),
    "answers": "answer",
    "question_id": "id",
    "answer_type": "type",
    "captions": "caption",
    **{f"{axis}{gap}{end}": f"{axis}{n}" for axis in "xy" for gap in ("", "_") for n, end in ((1, "min"), (2, "max"))},
    "width": "w",
    "height": "h",
    **dict.fromkeys(("name", "category", "class"), "label"),
}
_LINES_BEFORE_HEADER = 30

Row = tuple[int, dict[str, Any]]  # with its line number


class Header(NamedTuple):
    """`used` gives the columns that will be read, or none if these are not the header's."""

    described: str
    used: Callable[[Collection[str]], Collection[str]]


def read_rows(path: Path, header: Header) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each with its line number and its image."""
    text = read_text(path)
    rows = _json_rows(text, path) if path.suffix.lower() in _JSON_LINES else _spreadsheet_rows(text, path, header)
    for line, row in rows:
        if not (image := cell_text(row.get("image"), path, line)):
            raise RegionfeatError(f"{path}, line {line}: there is no image")
        yield line, image.replace("\\", "/"), row


def first_columns(path: Path, header: Header) -> Collection[str]:
    """Empty for a malformed file, whose fault is reported only if it is the one to be read."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if path.suffix.lower() not in _JSON_LINES:
            found = _find_header(file.read(4096), header)
            return found[2] if found else ()
        try:
            return next(_json_rows(next(filter(str.strip, file), "{}"), path))[1]
        except RegionfeatError:
            return ()


def cell_text(value: object, path: Path, line: int) -> str:
    if isinstance(value, dict | list):
        raise RegionfeatError(f"{path}, line {line}: expected text or a number, not {reprlib.repr(value)}")
    return plain_text(value)


@lru_cache
def _columns(*headings: str) -> list[str]:
    """A synonym counts only where the name itself is absent, so "image" wins over "image_id"."""
    names = ["_".join(heading.lower().split()) for heading in headings]
    for synonym, name in _SYNONYMS.items():
        if name not in names:
            names = [name if heading == synonym else heading for heading in names]
    return names


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    for line, content in enumerate(text.split("\n"), start=1):
        if content.strip():
            record = parse_json(content, f"{path}, line {line}")
            if not isinstance(record, dict):
                raise RegionfeatError(f"{path}, line {line}: expected one JSON object")
            yield line, dict(zip(_columns(*record.keys()), record.values(), strict=True))


def _find_header(text: str, header: Header) -> tuple[int, str, list[str]] | None:
    """The header's line, its separator, and its columns. A title may stand above it."""
    for line, content in enumerate(itertools.islice(io.StringIO(text), _LINES_BEFORE_HEADER), start=1):
        for separator in _SEPARATORS:
            columns = _columns(*next(csv.reader([content[:4096]], delimiter=separator, skipinitialspace=True), []))
            if header.used(columns):
                return line, separator, columns
    return None


def _spreadsheet_rows(text: str, path: Path, header: Header) -> Iterator[Row]:
    found = _find_header(text, header)
    if found is None:
        raise RegionfeatError(f"{path} has no header row with the columns {header.described}")
    header_line, separator, columns = found
    if repeated := [name for name in header.used(columns) if columns.count(name) > 1]:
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
