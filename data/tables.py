"""Parquet files that are written whole and checked when read."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from regionfeat.data.errors import DamagedError
from regionfeat.data.files import replacing

# Parquet's own checksums leave out its page headers and its footer.
_MARK, _DIGITS = b"regionfeat-xxh3:", 16


def table_of(rows: Sequence[tuple[object, ...]], schema: pa.Schema) -> pa.Table:
    """A table from tuples whose fields are in the schema's order."""
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def among(column: pa.ChunkedArray, texts: Iterable[str]) -> pa.ChunkedArray:
    """A mask. Filtering by an expression instead starts threads that can abort the program as it ends."""
    return pc.is_in(column, pa.array(list(texts), pa.string()))


def write_table(path: Path, table: pa.Table) -> None:
    with pq.ParquetWriter(buffer := io.BytesIO(), table.schema, compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"checksum": _MARK + b"0" * _DIGITS})
    content = bytearray(buffer.getbuffer())
    digits, checksum = _checksum(content)
    content[digits] = checksum
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedError(path, "is missing") from None
    digits, checksum = _checksum(content)
    if content[digits] != checksum:
        raise DamagedError(path, "fails its checksum")
    # A copy that Arrow owns: one of its threads, letting go of Python's bytes as the program ends, would abort it.
    (copy := pa.BufferOutputStream()).write(content)
    return pq.ParquetFile(pa.BufferReader(copy.getvalue())).read(columns)


def _checksum(content: bytes | bytearray) -> tuple[slice, bytes]:
    """Where the footer keeps it, and that of every other byte."""
    start, whole = content.rfind(_MARK) + len(_MARK), memoryview(content)
    hashed = xxhash.xxh3_64(whole[:start])
    hashed.update(whole[start + _DIGITS :])
    return slice(start, start + _DIGITS), hashed.hexdigest().encode()
