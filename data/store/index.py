"""A store's index: one entry per image, stored or failed.

Workers never touch `index.parquet`. Each sealed shard comes with a journal file of its entries, which readers lay
over the index and the job's driver later folds into it. So finished work counts even if the driver is killed.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import create_file, temporary_path
from regionfeat.data.io.tables import among, read_table, table_of, write_table
from regionfeat.data.manifests.folders import JOURNAL_FILES, SHARD_FILES, STORE

SHARDS = "shards"
INDEX = "index.parquet"
_JOURNAL = "journal"


class Entry(NamedTuple):
    """An image's source, and then either why it failed or where its two records are."""

    id: str
    source: str
    source_bytes: int
    source_mtime_ns: int
    error: str | None = None
    regions: int | None = None
    shard: str | None = None
    slot: int | None = None
    offset: int | None = None
    length: int | None = None
    checksum: int | None = None
    graph_source: str | None = None
    graph_shard: str | None = None
    graph_slot: int | None = None
    graph_offset: int | None = None
    graph_length: int | None = None
    graph_checksum: int | None = None
    graph_run: str | None = None  # the id of the relation run that gave the graph its edges


_TEXT_FIELDS = ("id", "source", "error", "shard", "graph_source", "graph_shard", "graph_run")
_SCHEMA = pa.schema(
    (name, pa.string() if name in _TEXT_FIELDS else pa.uint64() if name.endswith("checksum") else pa.int64())
    for name in Entry._fields
)


def entries_table(columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    return pa.table(columns, schema=_SCHEMA)


def shards_named(entries: pa.Table) -> set[str]:
    return {name for column in ("shard", "graph_shard") for name in entries[column].drop_null().unique().to_pylist()}


def read_index(store: Path, required: bool = False, columns: Sequence[str] | None = None) -> pa.Table:
    """Every image's newest entry, sorted by id. Only a store that has just been begun may lack its index.

    It has at least the `columns`, or all of them.
    """
    tables = list(_read_journal(store))[::-1]  # first, because a driver deletes it only after updating the index
    if required or (store / INDEX).exists() or any(store.glob(SHARD_FILES)):
        try:
            tables.append(read_table(store / INDEX, None if tables else columns))
        except DamagedError as error:
            raise DamagedError(store / INDEX, error.problem, f"{STORE.cure}, or start again with --overwrite") from None
    else:
        tables.append(_SCHEMA.empty_table())
    return tables[0] if len(tables) == 1 else newest_entries(tables)


def newest_entries(tables: list[pa.Table]) -> pa.Table:
    """Each image's first entry in `tables`, sorted by id. The list is emptied, to free its memory."""
    entries = pa.concat_tables([*tables, _SCHEMA.empty_table()])
    tables.clear()
    if not len(entries):
        return entries
    order = pc.sort_indices(entries["id"])  # which is stable
    ids = entries["id"].take(order)
    newest = order.filter(np.append(True, pc.not_equal(ids[1:], ids[:-1]).to_numpy()))
    columns = entries.columns
    del entries, ids
    # A column at a time, so that a million entries are not held twice.
    return pa.table([columns.pop(0).take(newest) for _ in _SCHEMA], schema=_SCHEMA)


def journaled(store: Path, failed_only: bool = False, unit: str = "") -> dict[str, str | None]:
    """The images that have been stored or have failed since the journal was last folded, each with its error."""
    tables = (table.filter(table["error"].is_valid()) if failed_only else table for table in _read_journal(store, unit))
    return {
        image_id: error
        for table in tables
        for image_id, error in zip(*table.select(["id", "error"]).to_pydict().values(), strict=True)
    }


def journal_name(unit: str = "") -> str:
    """Names sort by age, since a `unit` too begins with a time: that at which its job began."""
    return f"{unit}{time.time_ns():020}-{secrets.token_hex(4)}.parquet"


def write_journal(store: Path, name: str, entries: Sequence[Entry] | pa.Table) -> None:
    """Record entries. Those that name a shard count from the moment that it is sealed."""
    write_table(store / _JOURNAL / name, entries if isinstance(entries, pa.Table) else table_of(entries, _SCHEMA))


def begin_index(store: Path) -> None:
    """Give a new store its empty index. Several workers may do so at once."""
    for folder in (SHARDS, _JOURNAL):
        (store / folder).mkdir(exist_ok=True)
    if (store / INDEX).exists() or any(store.glob(SHARD_FILES)):  # An empty index would hide that one was lost.
        return
    empty = temporary_path(store)
    try:
        write_table(empty, _SCHEMA.empty_table())
        create_file(store / INDEX, empty.read_bytes())
    finally:
        empty.unlink(missing_ok=True)


def fold_journal(store: Path) -> None:
    """Bring `index.parquet` up to date. Only the holder of the store's lock may, and with no worker running."""
    for folder in (SHARDS, _JOURNAL):
        (store / folder).mkdir(exist_ok=True)
    journal = journal_files(store)
    if journal or not (store / INDEX).exists():
        write_table(store / INDEX, read_index(store, required=STORE.read_manifest(store).complete))
    for path in journal:
        path.unlink()


@contextmanager
def folding(store: Path) -> Iterator[None]:
    """Fold the journal after the block. If that has failed, so may this, and the journal then serves as it is."""
    try:
        yield
    except BaseException:
        with suppress(OSError, DamagedError):
            if journal_files(store):
                fold_journal(store)
        raise
    fold_journal(store)


def forget_failures(store: Path, is_stale: Callable[[Entry], bool]) -> None:
    """Drop failed entries whose input is gone or mended. As for `fold_journal`, which must come first."""
    index = read_index(store)
    failures = (Entry(**fields) for fields in index.filter(index["error"].is_valid()).to_pylist())
    if stale := [entry.id for entry in failures if is_stale(entry)]:
        write_table(store / INDEX, index.filter(pc.invert(among(index["id"], stale))))


class JournalCounter:
    """Counts the journal's entries as it grows, reading each file once."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __call__(self, store: Path) -> int:
        for path in journal_files(store):
            if path.name not in self._counts:
                self._counts[path.name] = len(read_table(path, ["id"]))
        return sum(self._counts.values())


def journal_files(store: Path, unit: str = "") -> list[Path]:
    """Oldest first."""
    return sorted(store.glob(f"{_JOURNAL}/{unit}*.parquet" if unit else JOURNAL_FILES), key=lambda path: path.name)


def _read_journal(store: Path, unit: str = "") -> Iterator[pa.Table]:
    paths = journal_files(store, unit)
    sealed = {shard.name for shard in store.glob(SHARD_FILES)} if paths else set()
    for path in paths:
        try:
            table = read_table(path)
        except DamagedError as error:
            if path.exists():
                raise DamagedError(path, error.problem, STORE.cure) from error
            continue  # folded into the index since it was listed
        # Those of a new graph alone name their regions' old shard too, whose loss is for `verify` to report.
        sealed_with = pc.coalesce(table["graph_shard"], table["shard"])
        if sealed.issuperset(sealed_with.drop_null().unique().to_pylist()):
            yield table
