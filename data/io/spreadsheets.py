"""CSV that a spreadsheet opens without running any of its text."""

import csv
import json
from collections.abc import Iterable
from typing import TextIO

_FORMULA_MARKS = ("=", "+", "-", "@")


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """A list becomes JSON, and None an empty cell. `file` must not translate line ends."""
    csv.writer(file).writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_MARKS):
        return f"'{value}"
    return value
