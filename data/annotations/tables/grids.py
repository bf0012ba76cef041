"""Rows of cells below a header: delimited text, and workbooks."""

import csv
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.annotations.records import plain_text
from regionfeat.data.annotations.tables.columns import Layout, NoHeaderError, Row, plain_heading
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

_SEPARATORS = ",\t;|"
_PUNCTUATION = ",;"  # These separators occur in text, so their files must quote it properly.
_ROWS_BEFORE_HEADER = 30
_LONGEST_HEADER = 1 << 16


def delimited_rows(path: Path, layout: Layout) -> Iterator[Row]:
    with open_text(path) as file:
        seen: list[tuple[str, ...]] = []
        for line in range(1, _ROWS_BEFORE_HEADER + 1):
            text = file.readline(_LONGEST_HEADER)
            for separator in _SEPARATORS:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
                seen.append(headings := tuple(cell.strip() for cell in cells))
                if fields := layout(headings):
                    header = _Header(headings, fields, f"{path}, line {line}")
                    yield from _rows_below(header, file, separator, line)
                    return
    raise NoHeaderError(path, _likeliest_header(seen))


def workbook_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Those of each visible sheet that has the header."""
    import python_calamine as calamine

    seen: list[tuple[str, ...]] = []
    has_header = False
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.visible != calamine.SheetVisibleEnum.Visible:
                    continue
                rows = enumerate(_cells(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)), start=1)
                for number, cells in itertools.islice(rows, _ROWS_BEFORE_HEADER):
                    seen.append(headings := tuple(map(plain_text, cells)))
                    if fields := layout(headings):
                        header, has_header = _Header(headings, fields, f"{path}, row {number}"), True
                        for below, values in rows:
                            if header.is_data(values):
                                yield Row(f"row {below}", header.by_field(values), section=sheet.name)
    except calamine.CalamineError as error:
        raise RegionfeatError(
            f"{path} is not an Excel workbook that can be read ({error}); save it as CSV, or unpack it"
        ) from error
    if not has_header:
        raise NoHeaderError(path, _likeliest_header(seen))


def _cells(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down several rows, such as an image's beside its captions, is in each."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


class _Header:
    def __init__(self, headings: tuple[str, ...], fields: Mapping[str, str], where: str) -> None:
        self.width, self._plain = len(headings), list(map(plain_heading, headings))
        self.columns = {field: headings.index(heading) for field, heading in fields.items()}
        for field, column in self.columns.items():
            if self._plain.count(self._plain[column]) > 1:
                raise RegionfeatError(f"{where}: there are two {fields[field]} columns; keep one")

    def is_data(self, cells: Sequence[Any]) -> bool:
        """Not blank, nor the header again, as where two files were joined."""
        if not any(map(plain_text, cells)):
            return False
        return not all(plain_heading(str(cell)) == name for cell, name in zip(cells, self._plain, strict=False))

    def by_field(self, cells: Sequence[Any]) -> dict[str, Any]:
        return {field: cells[column] if column < len(cells) else None for field, column in self.columns.items()}


def _likeliest_header(rows: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The first with several cells, since a title has one."""
    filled = [cells for row in rows if (cells := tuple(filter(None, row)))]
    return next((cells for cells in filled if len(cells) > 1), filled[0] if filled else ())


def _rows_below(header: _Header, lines: Iterator[str], separator: str, line: int) -> Iterator[Row]:
    put_back, taken = deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while text := put_back.popleft() if put_back else next(lines, ""):
            taken.append(text)
            yield text

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=separator != "\t", strict=True)

    reader = new_reader()
    while True:
        taken.clear()
        try:
            if (cells := next(reader, None)) is None:
                return
            is_stray = len(taken) > 1 and _has_swallowed_a_row(cells, taken, header, separator)
        except csv.Error:
            is_stray = True
        place, problem = f"line {line + 1}", None
        if is_stray or cells is None:  # The mark is then the text's own, and the line is a row by itself.
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = taken[0].rstrip("\n").split(separator), new_reader()
            if separator in _PUNCTUATION and '"' in taken[0]:
                is_long = len(taken[0]) > csv.field_size_limit()
                problem = "it is over the limit of 128 KB for a cell" if is_long else "a quotation mark is out of place"
        line += len(taken)
        if not problem and any(cell.strip() for cell in cells[header.width :]):
            problem = f"there are more cells than columns; quote text that holds {separator!r}"
        if problem or header.is_data(cells):
            yield Row(place, header.by_field(cells), problem)


def _has_swallowed_a_row(cells: list[str], lines: list[str], header: _Header, separator: str) -> bool:
    """A quoted cell may run over several lines, unless the first and another of those are each a row."""
    if not any(separator in cell.partition("\n")[2] for cell in cells):
        return False
    first, *later = (text.split(separator) for text in lines)
    for parts in later:
        if min(len(first), len(parts)) > max(header.columns.values()):
            image = parts[header.columns["image"]].strip().lower()
            is_prose = len(image.split()) != 1 or parts[1].startswith(" ")
            if separator not in _PUNCTUATION or image.endswith(IMAGE_SUFFIXES) or not is_prose:
                return True
    return False
