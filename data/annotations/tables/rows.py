"""A file's rows. Its first bytes say what kind it is, whatever its name."""

from collections.abc import Generator, Iterator
from pathlib import Path

from regionfeat.data.annotations.tables.columns import Layout, NoHeaderError, Row
from regionfeat.data.annotations.tables.grids import delimited_rows, workbook_rows
from regionfeat.data.annotations.tables.json_records import JSON_LINES, json_rows
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

# Of the files in a folder that are looked at.
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", *JSON_LINES, ".parquet", ".xlsx", ".xls")

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd")
_ROWS_AT_ONCE = 4096


def read_rows(path: Path, layout: Layout) -> Generator[Row, None, None]:
    """Each has the fields that `layout` finds, one of which is "image". Raises `NoHeaderError` if it finds none."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic.startswith(_COMPRESSED):
        raise RegionfeatError(f"{path} is compressed; unpack it first")
    if magic == b"PAR1":
        yield from _parquet_rows(path, layout)
    elif magic in _WORKBOOKS:
        yield from workbook_rows(path, layout)
    elif _is_json(path):
        yield from json_rows(path, layout)
    else:
        yield from delimited_rows(path, layout)


def _is_json(path: Path) -> bool:
    with open_text(path) as file:
        start = "".join(file.read(4096).split())
    return path.suffix.lower() in (".json", *JSON_LINES) or start.startswith(('{"', "[{"))


def _parquet_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """A column of image files gives the ids that `extract` gives them, and its bytes are not read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            if not (fields := layout(tuple(file.schema_arrow.names))):
                raise NoHeaderError(path, file.schema_arrow.names)
            image, kind = fields["image"], file.schema_arrow.field(fields["image"]).type
            holds_files = pa.types.is_struct(kind) or kind in (pa.binary(), pa.large_binary())
            columns = [heading for heading in dict.fromkeys(fields.values()) if heading != image]
            columns += [f"{image}.path" if holds_files else image]
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist(maps_as_pydicts="lossy"))
            for number, record in enumerate(records):
                if holds_files:
                    record[image] = (record.get(image) or {}).get("path") or f"{path.name}/{number}"
                yield Row(f"row {number + 1}", {field: record.get(heading) for field, heading in fields.items()})
    except (OSError, pa.ArrowException) as error:
        raise RegionfeatError(f"{path} is Parquet that cannot be read ({error}); was it cut short?") from error
