"""Records in JSON Lines, or in JSON: a list, lists under keys, an object by id, or a data frame's columns."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.tables.columns import Layout, NoHeaderError, Row
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text, parse_json, read_json
from regionfeat.data.io.json_stream import Item, json_items

JSON_LINES = (".jsonl", ".ndjson")
_LONGEST_LINE = 1 << 24
_RECORDS_TRIED = 30  # before a list is taken for one of something else

Record = tuple[str, Any]  # its place, and its value or the error that reading it gave


def json_rows(path: Path, layout: Layout) -> Iterator[Row]:
    layout, has_rows = lru_cache(1024)(layout), False
    other_headings: dict[str, None] = {}
    for section, records in _sections(path):
        first = list(itertools.islice(records, _RECORDS_TRIED))
        objects = [value for _, value in first if isinstance(value, dict)]
        if any(_is_record(value, layout) for value in objects):
            has_rows = True
            for place, value in itertools.chain(first, records):
                yield _row(place, value, layout, section)
        elif objects:
            other_headings |= dict.fromkeys(objects[0])
        elif errors := [value for _, value in first if isinstance(value, RegionfeatError)]:
            raise RegionfeatError(f"{path}, {first[0][0]}: {errors[0]}")
    if not has_rows:
        yield from _frame_rows(path, layout, other_headings)


def _sections(path: Path) -> Iterator[tuple[str | None, Iterator[Record]]]:
    if _is_json_lines(path):
        yield None, _lines(path)
        return
    for section, items in itertools.groupby(json_items(path), lambda item: item.key if item.number else None):
        yield section, map(_record, items)


def _record(item: Item) -> Record:
    if item.number:
        return f"record {item.number}", item.value
    return f"record {item.key}", {"id": item.key, **item.value} if isinstance(item.value, dict) else item.value


def _is_json_lines(path: Path) -> bool:
    with open_text(path) as file:
        lines = filter(str.strip, iter(lambda: file.readline(_LONGEST_LINE), ""))
        first, second = next(lines, "").strip(), next(lines, "")
    if path.suffix.lower() in JSON_LINES and not first.startswith("[") and first != "{":
        return True
    with suppress(ValueError, RecursionError):
        return bool(second) and first.endswith("}") and isinstance(json.loads(first), dict)
    return False


def _lines(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                try:
                    yield f"line {number}", parse_json(line, "it")
                except RegionfeatError as error:
                    yield f"line {number}", error


def _is_record(value: dict[str, Any], layout: Layout) -> bool:
    return bool(layout(tuple(value)))


def _row(place: str, value: Any, layout: Layout, section: str | None = None) -> Row:
    if not isinstance(value, dict):
        return Row(place, {}, str(value) if isinstance(value, RegionfeatError) else "it is no JSON object", section)
    if not (fields := layout(tuple(value))):
        return Row(place, {}, f"it has only {', '.join(list(value)[:10]) or 'braces'}", section)
    return Row(place, {field: value[heading] for field, heading in fields.items()}, None, section)


def _frame_rows(path: Path, layout: Layout, other_headings: Iterable[str]) -> Iterator[Row]:
    """An object whose keys are the headings: a data frame as pandas writes one, or one record."""
    keys = () if _is_json_lines(path) else tuple(dict.fromkeys(item.key for item in json_items(path) if item.key))
    if not (layout(keys) or {"columns", "data"} <= set(keys)):
        raise NoHeaderError(path, other_headings or keys)
    document = read_json(path)
    try:
        if not layout(keys):
            if not layout(tuple(document["columns"])):
                raise NoHeaderError(path, document["columns"])
            records = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        elif all(isinstance(column, list) for column in document.values()):
            records = [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]
        elif all(isinstance(column, dict) for column in document.values()):
            records = [{key: column.get(row) for key, column in document.items()} for row in document[keys[0]]]
        else:
            records = [document]
    except (TypeError, ValueError) as error:
        raise RegionfeatError(f"{path} has columns that are not of one length") from error
    yield from (_row(f"record {number}", record, layout) for number, record in enumerate(records, start=1))
