"""The lines of a TSV whose cells are arrays or JSON, and far too long for the csv module."""

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import RegionfeatError

_ID_HEADINGS = ("image_id", "img_id")
_LONGEST_LINE = 1 << 28


class Line(NamedTuple):
    number: int
    offset: int
    id: str | None
    cells: list[memoryview]  # after the id

    @property
    def is_header(self) -> bool:
        return (self.id or "").lower() in _ID_HEADINGS


def read_lines(path: Path, offset: int = 0) -> Iterator[Line]:
    """Those that are not blank."""
    with path.open("rb", buffering=1 << 20) as file:
        file.seek(offset)
        for number in itertools.count(1):
            if not (line := file.readline(_LONGEST_LINE)):
                return
            if len(line) == _LONGEST_LINE:
                raise RegionfeatError(f"line {number} is over the limit of {_LONGEST_LINE >> 20} MB")
            if cells := _cells(line.removeprefix(codecs.BOM_UTF8)):
                image_id = re.sub(r"^([0-9]+)\.0$", r"\1", text(cells[0]))
                yield Line(number, offset, image_id if len(cells) > 1 and image_id.isprintable() else None, cells[1:])
            offset += len(line)


def text(cell: memoryview) -> str:
    """Its beginning, if it is long."""
    return bytes(cell[:4096]).decode(errors="replace")


def whole_number(cell: memoryview) -> int | None:
    match = re.fullmatch(rb"([0-9]{1,18})(\.0)?", cell)
    return int(match[1]) if match else None


def _cells(line: bytes) -> list[memoryview]:
    """Views, since a row is most of a megabyte. Python 3 made the original writer wrap its fields as b'...'."""
    cells, start, whole = [], 0, memoryview(line)
    while start < len(line):
        tab = line.find(b"\t", start)
        cell = whole[start : len(line) if tab < 0 else tab]
        start += len(cell) + 1
        while cell and cell[-1] in b"\r\n ":
            cell = cell[:-1]
        while cell and cell[0] in b" ":
            cell = cell[1:]
        for opening in (b'"', b"b'"):
            if bytes(cell[: len(opening)]) == opening and cell[-1] == opening[-1]:
                cell = cell[len(opening) : -1]
        cells.append(cell)
    while cells and not cells[-1]:
        cells.pop()
    return cells
