"""Copies images from stores into another, for `merge` and `select`."""

import mmap
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import publish, temporary_path
from regionfeat.data.io.locations import is_remote
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import progress_bar
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.store.gaps import JOB, STOPPED
from regionfeat.data.store.header import Header, has_header, read_header, record_facts
from regionfeat.data.store.index import SHARDS, Entry, fold_journal, folding, journal_name, write_journal
from regionfeat.data.store.label_files import LabelFile, save_label_file
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shards import checksum_of, value_count
from regionfeat.data.store.writer import StoreWriter

Records = tuple[bytes | bytearray, bytes | bytearray | None]  # an image's regions and scene graph
Change = Callable[[Entry, Records], tuple[Entry, Records]]

_SHARDS_AT_ONCE = 4  # so that one is read while another waits for the disk


def with_store_number(index: pa.Table, number: int) -> pa.Table:
    return index.append_column("store", pa.array(np.full(len(index), number)))


def numbered_entries(table: pa.Table) -> Iterator[tuple[int, Entry]]:
    for batch in table.to_batches(10_000):
        for *fields, store in zip(*batch.to_pydict().values(), strict=True):
            yield store, Entry(*fields)


def copy_images(
    entries: pa.Table,
    sources: Sequence[Store],
    out: Path,
    shard_size: int,
    change: Change | None = None,
    whole_shards: bool = False,
) -> None:
    """Into a claimed store. Each entry has the number of its `store` among `sources`.

    With `whole_shards`, a shard that holds just what is wanted is copied as a file, which is several times quicker.
    """
    fold_journal(out)
    manifest = STORE.read_manifest(out)

    def copied_whole(group: pa.Table) -> bool:
        source = sources[group["store"][0].as_py()].path
        return whole_shards and len(group) <= shard_size and _copy_shard(group, source, out, manifest)

    with (
        folding(out),
        StoreWriter(out, shard_size, manifest=manifest) as writer,
        progress_bar("images", len(entries)) as bar,
        closing(look_ahead(copied_whole, _by_shard(entries), _SHARDS_AT_ONCE)) as groups,
    ):
        for group, done in groups:
            if done.result():
                bar.update(len(group))
                continue
            for store, entry in numbered_entries(group):
                _copy_image(entry, sources[store], writer, change)
                bar.update()


def _by_shard(entries: pa.Table) -> Iterator[pa.Table]:
    """In the order in which they lie. Failures come together, as if in one shard."""
    shards = entries["shard"].fill_null("").combine_chunks().dictionary_encode().indices.to_numpy()
    groups = entries["store"].to_numpy() << 32 | shards
    order = np.lexsort((entries["offset"].fill_null(0).to_numpy(), groups))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    whole = entries.combine_chunks()
    return (whole.take(rows) for rows in np.split(order, starts)[1:])


def _copy_image(entry: Entry, source: Store, writer: StoreWriter, change: Change | None) -> None:
    if entry.error:
        writer.add_failure(Entry(*entry[:4]), entry.error)
        return
    new = Entry(*entry[:4], regions=entry.regions, graph_source=entry.graph_source, graph_run=entry.graph_run)
    records: Records = source.records(entry.id)
    if change:
        new, records = change(new, records)
    writer.add_records(new, *records)


def _copy_shard(entries: pa.Table, source: Path, out: Path, manifest: StoreManifest) -> bool:
    """Says whether it could. Damage to a record is then reported as that is read, and any other is mended."""
    name, entries = entries["shard"][0].as_py(), entries.drop_columns("store")
    if not (name and has_header(name) and set(entries["graph_shard"].unique().to_pylist()) <= {name, None}):
        return False
    slots = np.concatenate([entries[column].drop_null().to_numpy() for column in ("slot", "graph_slot")])
    if slots.max() >= len(slots):
        return False
    if (out / SHARDS / name).exists():  # and damaged, or its images would not be wanted
        return False
    try:
        header = read_header(shard := source / SHARDS / name)
        if not _describes_only(header, entries, manifest):
            return False
        labels = LabelFile(source, name).checked_content() if manifest.labels.objects else None
    except DamagedError:
        return False
    temporary = temporary_path(out / SHARDS)
    try:
        if is_remote(shard):
            shard.download(temporary)
        else:
            shutil.copyfile(shard, temporary)
        if not _holds_only(temporary, name, entries, len(slots)):
            return False
        write_journal(out, journal_name(), entries)  # first, as for any shard
        if labels:
            save_label_file(out, name, labels)
        publish(temporary, out / SHARDS / name)
    finally:
        temporary.unlink(missing_ok=True)
    return True


def _describes_only(header: Header, entries: pa.Table, manifest: StoreManifest) -> bool:
    names_no_others = header.manifest.gaps in ({}, {JOB: STOPPED})  # Another gap may give an image's id.
    is_alike = record_facts(header.manifest) == record_facts(manifest)
    return names_no_others and is_alike and header.entries.sort_by("slot").equals(entries.sort_by("slot"))


def _holds_only(copy: Path, name: str, entries: pa.Table, records: int) -> bool:
    """Whether a shard is intact, and has no other record, such as one that was being added as its job was stopped."""
    if not name.endswith(f"-{copy.stat().st_size}.lmdb") or value_count(copy) != records + 1:  # with the header
        return False
    with copy.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        for prefix in ("", "graph_"):
            columns = (pc.drop_null(entries[prefix + part]).to_pylist() for part in ("offset", "length", "checksum"))
            for offset, length, checksum in zip(*columns, strict=True):
                if checksum_of(content[offset : offset + length]) != checksum:
                    return False
    return True
