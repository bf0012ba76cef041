"""The original TSV and LXMERT's: an image on each line, with its arrays in base64."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pybase64

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.naming import stems, trailing_numbers
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.exchange.writing import ExportPart, Writer
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.folders import NUMBERED_PART
from regionfeat.data.regions import Regions

# After the id. LXMERT has the height first.
_ORIGINAL = ("width", "height", "count", "boxes", "features")
_LXMERT = (
    *("height", "width", "object_ids", "object_scores", "attribute_ids", "attribute_scores"),
    *("count", "boxes", "features"),
)
_LAYOUTS = {1 + len(columns): columns for columns in (_ORIGINAL, _LXMERT)}
_INTEGERS = ("width", "height", "count")
_ID_HEADINGS = ("image_id", "img_id")
_HEADINGS = {
    **{"image_w": "width", "img_w": "width", "image_h": "height", "img_h": "height", "num_boxes": "count"},
    **{"objects_id": "object_ids", "objects_conf": "object_scores"},
    **{"attrs_id": "attribute_ids", "attrs_conf": "attribute_scores"},
}
_LONGEST_LINE = 1 << 28


def _dtype(column: str) -> str:
    return "<i8" if column.endswith("_ids") else "<f4"


class TsvWriter(Writer):
    patterns = (f"{NUMBERED_PART}.tsv",)
    lacks = "scores, labels or scene graphs"
    columns: ClassVar[tuple[str, ...]] = _ORIGINAL

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return trailing_numbers(image_ids)

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        with files.create(f"part-{part.number:05}.tsv").open("wb") as file:
            for name, regions in zip(part.names, records, strict=True):
                file.write(b"\t".join([name.encode(), *(_encoded(regions, column) for column in self.columns)]))
                file.write(b"\r\n")


class LxmertWriter(TsvWriter):
    lacks = "scene graphs or ranking scores (and a label that an image lacks is written as 0, with confidence 0)"
    columns = _LXMERT

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return stems(image_ids)


def _encoded(regions: Regions, column: str) -> bytes:
    value = len(regions) if column == "count" else getattr(regions, column)
    if column in _INTEGERS:
        return str(value).encode()
    array = np.zeros(len(regions)) if value is None else value
    return pybase64.b64encode(np.ascontiguousarray(array, _dtype(column)).data)


def read(path: Path) -> Iterator[Row]:
    columns = None  # those of the header, or of the first intact row
    with path.open("rb", buffering=1 << 20) as file:
        for number in itertools.count(1):
            if not (line := file.readline(_LONGEST_LINE)):
                return
            if len(line) == _LONGEST_LINE:
                raise RegionfeatError(f"line {number} is over the limit of {_LONGEST_LINE >> 20} MB")
            cells = _cells(line.removeprefix(codecs.BOM_UTF8))
            image_id = re.sub(r"^([0-9]+)\.0$", r"\1", _text(cells[0])) if cells else ""
            if image_id.lower() in _ID_HEADINGS:
                columns = tuple(_HEADINGS.get(name, name) for name in map(str.lower, map(_text, cells[1:])))
                if not set(_ORIGINAL) <= set(columns) <= set(_LXMERT):
                    raise RegionfeatError(f"the header on line {number} has the columns of neither layout")
            elif cells:
                named = len(cells) > 1 and image_id.isprintable()
                row = attempt(f"line {number}", image_id if named else None, partial(_fields, cells[1:], columns))
                if isinstance(row.outcome, Regions):
                    columns = columns or _LAYOUTS[len(cells)]
                yield row


def _text(cell: memoryview) -> str:
    return bytes(cell[:4096]).decode(errors="replace")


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


def _fields(cells: list[memoryview], expected: tuple[str, ...] | None) -> dict[str, Any]:
    columns = expected or _LAYOUTS.get(1 + len(cells), ())
    if len(cells) != len(columns) or not cells:
        raise ValueError(f"it has {1 + len(cells)} columns, not {1 + len(expected) if expected else '6 or 10'}")
    named = dict(zip(columns, cells, strict=True))
    fields: dict[str, Any] = {}
    for name in sorted(columns, key=lambda name: name not in _INTEGERS):
        try:
            if name in _INTEGERS:
                fields[name] = int(bytes(named[name]).removesuffix(b".0"))
            else:
                array = np.frombuffer(pybase64.b64decode(named[name], validate=True), _dtype(name))
                fields[name] = array.reshape(fields["count"], *{"boxes": [4], "features": [-1]}.get(name, []))
        except ValueError:
            raise ValueError(f"its {name} field is cut short or garbled") from None
    for kind in ("object", "attribute"):  # Writers put zeros for what they lack.
        if {f"{kind}_ids", f"{kind}_scores"} <= fields.keys() and not fields[f"{kind}_scores"].any():
            del fields[f"{kind}_scores"]
            if not fields[f"{kind}_ids"].any():
                del fields[f"{kind}_ids"]
    return fields
