"""Parquet files that are written whole and checked when read."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.checksums import BLANK_CHECKSUM, read_checked, write_with_checksum


def table_of(rows: Sequence[tuple[object, ...]], schema: pa.Schema) -> pa.Table:
    """A table from tuples whose fields are in the schema's order."""
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def among(column: pa.ChunkedArray, texts: Iterable[str]) -> pa.ChunkedArray:
    """A mask. Filtering by an expression instead starts threads that can abort the program as it ends."""
    return pc.is_in(column, pa.array(list(texts), pa.string()))


def write_table(path: Path, table: pa.Table) -> None:
    with pq.ParquetWriter(buffer := io.BytesIO(), table.schema, compression="zstd") as writer:
        writer.write_table(table)
        # Parquet's own checksums leave out its page headers and its footer.
        writer.add_key_value_metadata({"checksum": BLANK_CHECKSUM})
    write_with_checksum(path, buffer.getvalue())


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    # A copy that Arrow owns: one of its threads, letting go of Python's bytes as the program ends, would abort it.
    (copy := pa.BufferOutputStream()).write(read_checked(path))
    return pq.ParquetFile(pa.BufferReader(copy.getvalue())).read(columns)


def is_intact(path: Path) -> bool:
    try:
        read_checked(path)
    except DamagedError:
        return False
    return True
