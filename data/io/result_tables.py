"""Results as a table for the user's own tools, written a block at a time: CSV to look at, or Parquet to compute on."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from regionfeat.data.io.files import replacing
from regionfeat.data.io.spreadsheets import write_csv

_ROWS_AT_ONCE = 10_000  # as Python's objects


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".parquet")


def write_result_table(path: Path, schema: pa.Schema, blocks: Iterable[pa.Table]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(temporary, schema, blocks)


def _write_csv(path: Path, schema: pa.Schema, blocks: Iterable[pa.Table]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Without its mark, Excel does not read UTF-8.
        write_csv(file, [schema.names])
        for block in blocks:
            for batch in block.to_batches(_ROWS_AT_ONCE):
                write_csv(file, zip(*batch.to_pydict().values(), strict=True))


def _write_parquet(path: Path, schema: pa.Schema, blocks: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for block in blocks:
            writer.write_table(block)
