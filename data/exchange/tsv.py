"""The original TSV and LXMERT's: an image on each line, with its arrays in base64."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange import oscar
from regionfeat.data.exchange.naming import stems, trailing_numbers
from regionfeat.data.exchange.probabilities import VISUAL_GENOME_CLASSES, best_objects
from regionfeat.data.exchange.raw_arrays import decode_matrix, decode_shaped, encode
from regionfeat.data.exchange.reading import HEIGHTS, WIDTHS, Row, attempt
from regionfeat.data.exchange.tsv_lines import read_lines, text, whole_number
from regionfeat.data.exchange.writing import ExportPart, Writer
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.folders import NUMBERED_PART
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32

# After the id. LXMERT has the height first.
_ORIGINAL = ("width", "height", "count", "boxes", "features")
_LXMERT = (
    *("height", "width", "object_ids", "object_scores", "attribute_ids", "attribute_scores"),
    *("count", "boxes", "features"),
)
_INTEGERS = ("width", "height", "count")
_HEADINGS = {
    **dict.fromkeys(WIDTHS, "width"),
    **dict.fromkeys(HEIGHTS, "height"),
    **{"num_boxes": "count", "bbox": "boxes"},
    **{"objects_id": "object_ids", "objects_conf": "object_scores"},
    **{"attrs_id": "attribute_ids", "attrs_conf": "attribute_scores"},
}
_AGREEING_ROWS = 5  # settle the type of a file's features, which is slow to tell
_FURTHER = "further"  # a column that no header names
_NAME_THEM = (
    "add a header line that names its columns, among them image_id, image_w, image_h, num_boxes, boxes, features"
)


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
    value: Any = len(regions) if column == "count" else getattr(regions, column)
    if column in _INTEGERS:
        return str(value).encode()
    array = np.zeros(len(regions)) if value is None else value
    return encode(array, "<i8") if column.endswith("_ids") else encode(as_float32(array), "<f4")


def read(path: Path) -> Iterator[Row]:
    if oscar.is_oscars(path):
        yield from oscar.read(path)
        return
    columns = None  # those of the header, or of the first intact row
    dtype, votes = None, Counter[str]()
    for line in read_lines(path):
        if line.is_header:
            columns = tuple(_HEADINGS.get(name, name) for name in map(str.lower, map(text, line.cells)))
            if absent := [name for name in _ORIGINAL if name not in columns]:
                raise RegionfeatError(f"the header on line {line.number} has no column for the {absent[0]}")
        else:
            row = attempt(f"line {line.number}", line.id, partial(_fields, line.cells, columns, dtype))
            if isinstance(row.outcome, Regions):
                columns = columns or _layout(line.cells)
                votes[found := row.outcome.features.dtype.str] += 1
                dtype = found if votes[found] >= _AGREEING_ROWS else None
            yield row


def _layout(cells: list[memoryview]) -> tuple[str, ...]:
    """Known by where the count of boxes is."""
    for columns in (_ORIGINAL, _LXMERT):
        if len(cells) >= len(columns) and whole_number(cells[columns.index("count")]) is not None:
            return (*columns, *[_FURTHER] * (len(cells) - len(columns)))
    raise ValueError(f"its {1 + len(cells)} columns are in no layout that is known; if it is whole, {_NAME_THEM}")


def _fields(cells: list[memoryview], expected: tuple[str, ...] | None, dtype: str | None) -> dict[str, Any]:
    columns = expected or _layout(cells)
    if len(cells) != len(columns):
        raise ValueError(f"it has {1 + len(cells)} columns, not {1 + len(columns)}")
    named = dict(zip(columns, cells, strict=True))
    fields: dict[str, Any] = {name: whole_number(named[name]) for name in _INTEGERS}
    if garbled := [name for name in _INTEGERS if fields[name] is None]:
        raise ValueError(f"its {garbled[0]} field is cut short or garbled")
    count = fields["count"]
    fields["boxes"] = decode_shaped(named["boxes"], "boxes", count, 4)
    fields["features"] = features = decode_matrix(named["features"], "features", count, dtype)
    further = [cell for name, cell in zip(columns, cells, strict=True) if name in (_FURTHER, "cls_prob")]
    # Some writers put their further columns before the features.
    if _FURTHER in columns and (features.shape[1] == 1 or _are_probabilities(features)):
        raise ValueError(f"it has labels or probabilities where its features should be; {_NAME_THEM}")
    for cell in further:
        with suppress(ValueError):  # It holds something else.
            if _are_probabilities(chances := decode_shaped(cell, "cls_prob", count, VISUAL_GENOME_CLASSES)):
                fields |= best_objects(chances)
    fields |= {name: decode_shaped(named[name], name, count) for name in OPTIONAL_COLUMNS if name in named}
    for kind in ("object", "attribute"):  # Writers put zeros for what they lack.
        if {f"{kind}_ids", f"{kind}_scores"} <= fields.keys() and not fields[f"{kind}_scores"].any():
            del fields[f"{kind}_scores"]
            if not fields[f"{kind}_ids"].any():
                del fields[f"{kind}_ids"]
    return fields


def _are_probabilities(matrix: NDArray[Any]) -> bool:
    return bool(matrix.min() >= 0 and np.allclose(matrix.sum(axis=1, dtype=np.float64), 1, atol=0.01))
