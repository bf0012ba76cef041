"""`verify --repair`: rebuilds a store's lost or damaged manifest, index, journal and label files from its shards."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from regionfeat.data.errors import DamagedError, RegionfeatError, StorageError
from regionfeat.data.io.files import create_file, digest, read_json
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import progress
from regionfeat.data.io.tables import is_intact, read_table, write_table
from regionfeat.data.manifests.folders import MANIFEST, SHARD_FILES, STORE, locked
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.manifests.staging import finish_replacing
from regionfeat.data.store.gaps import JOB, with_gaps
from regionfeat.data.store.header import Header, has_header, read_header, record_facts
from regionfeat.data.store.index import INDEX, SHARDS, journal_files, newest_entries, shards_named
from regionfeat.data.store.label_files import label_path, write_label_file
from regionfeat.data.store.postings import PostingCollector, Postings
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shard_reading import open_shards
from regionfeat.data.store.shards import checksum_of
from regionfeat.data.store.verify import Damage, damaged_label_files

_READING_THREADS = 8
_TOO_OLD = "is of format version 1, which does not name its images"
_END_UNKNOWN = "its manifest was rebuilt, and the shards do not say whether its job had finished"
_SHARDS_LEFT_OUT = "its index was rebuilt without the images of some shards"
_NOT_IN_SHARDS = (
    "the list of images that had failed, and any shard that is gone. "
    "An image whose newest entry was among those is back at its earlier record, if it had one"
)


class Repair(NamedTuple):
    rebuilt: list[Path]
    not_restored: list[str]
    left_out: list[Damage]  # the shards that a rebuilt index could not take in


class _Losses(NamedTuple):
    manifest: bool
    main_index: bool
    journal: list[Path]


def repair_store(store: Path) -> Repair:
    """Files that are intact stay, and a damaged one is kept under another name."""
    repair = Repair([], [], [])
    if any(_losses(store)):  # Otherwise it needs no lock, and may be read-only.
        with locked(store):
            finish_replacing(store)
            repair = _repair(store, _losses(store))
    if unlabelled := damaged_label_files(opened := Store(store)):
        with locked(store):
            for shard in progress(unlabelled, "label files"):
                with suppress(DamagedError):  # in the shard itself, which `verify` goes on to report
                    write_label_file(store, shard, _postings_of(opened, shard))
                    repair.rebuilt.append(label_path(store, shard))
    return repair


def _postings_of(store: Store, shard: str) -> Postings:
    """Of all its records, since a later repair may bring back one that is superseded now."""
    collector, shards = PostingCollector(store.labels), open_shards(store.path / SHARDS)
    for entry in read_header(store.path / SHARDS / shard).entries.to_pylist():
        for prefix, add in (("", collector.add_regions), ("graph_", collector.add_graph)):
            if entry[f"{prefix}shard"] == shard:
                place = (entry[prefix + name] for name in ("offset", "length", "checksum"))
                add(entry[f"{prefix}slot"], shards.read(shard, *place))
    return collector.postings()


def _repair(store: Path, lost: _Losses) -> Repair:
    headers, left_out = _read_headers(store)
    if (lost.manifest or lost.main_index) and not headers:
        why = f"{left_out[0].file.name} {left_out[0].problem}" if left_out else "it has no shards"
        raise RegionfeatError(
            f"{store} cannot be repaired, since no shard says what it holds ({why}); restore it from a copy"
        )
    before = None if lost.manifest else STORE.read_manifest(store)
    manifest = before or _manifest_from(store, headers, lost.main_index)
    for shard in [shard for shard, header in headers.items() if not _goes_with(header, manifest)]:
        left_out.append(Damage(shard, "belongs to a store of other features", []))
        del headers[shard]

    repair = Repair([], [], left_out if lost.main_index else [])
    if repair.left_out and manifest.complete:
        manifest = with_gaps(manifest, {JOB: _SHARDS_LEFT_OUT})
    if lost.manifest:
        _keep_damaged(store / MANIFEST)
        repair.rebuilt.append(store / MANIFEST)
        repair.not_restored.append("whether its job had finished. Run that command again to mark the store finished")
    if manifest != before:  # first, so that a store which lacks images never passes for finished
        STORE.write_manifest(store, manifest)
    if lost.main_index:
        _keep_damaged(store / INDEX)
        write_table(store / INDEX, _index_from(list(headers.values())))
        repair.rebuilt.append(store / INDEX)
        repair.not_restored.append(_NOT_IN_SHARDS)
    by_journal = {header.journal: header for header in headers.values()}
    for path in lost.journal:
        _keep_damaged(path)
        if path.name in by_journal:
            write_table(path, by_journal[path.name].entries)
            repair.rebuilt.append(path)
        else:
            path.unlink()
            repair.not_restored.append(f"the entries of {path}, which no shard has. Run the store's job again")
    return repair


def _losses(store: Path) -> _Losses:
    manifest, has_shards = _intact_manifest(store), any(store.glob(SHARD_FILES))
    just_begun = manifest is not None and not (manifest.complete or has_shards or (store / INDEX).exists())
    damaged_journal = [path for path in journal_files(store) if not is_intact(path)]
    return _Losses(manifest is None, not (just_begun or is_intact(store / INDEX)), damaged_journal)


def _intact_manifest(store: Path) -> StoreManifest | None:
    """None if it is lost or damaged. One that is whole, but of a later version or another kind, is refused."""
    try:
        return STORE.read_manifest(store)
    except DamagedError:
        return None
    except RegionfeatError as error:
        if isinstance(error, StorageError) or not any(store.glob(SHARD_FILES)):
            raise
        fields = read_json(store / MANIFEST)
        if fields.pop("checksum", None) in (None, digest(fields)):
            raise
        return None  # The damage is in its format or its version.


def _read_headers(store: Path) -> tuple[dict[Path, Header], list[Damage]]:
    """Oldest first, and the shards that have none."""
    headers, shards = {}, sorted(store.glob(SHARD_FILES))
    left_out = [Damage(shard, _TOO_OLD, []) for shard in shards if not has_header(shard.name)]
    shards = [shard for shard in shards if has_header(shard.name)]
    for shard, header in progress(look_ahead(read_header, shards, _READING_THREADS), "shards", len(shards)):
        try:
            headers[shard] = header.result()
        except DamagedError as error:
            left_out.append(Damage(shard, error.problem, []))
    return dict(sorted(headers.items(), key=lambda pair: pair[1].journal)), left_out


def _manifest_from(store: Path, headers: dict[Path, Header], index_is_lost: bool) -> StoreManifest:
    """That of the newest shard. An intact index says which shards are the store's own."""
    in_use = set() if index_is_lost else shards_named(read_table(store / INDEX))
    *others, newest = [shard for shard in headers if shard.name in in_use] or headers
    manifest = headers[newest].manifest
    for shard in others:
        if not _goes_with(headers[shard], manifest):
            raise RegionfeatError(
                f"{shard} and {newest} hold different kinds of features; move the shards of one kind out of the store"
            )
    return with_gaps(manifest, {**manifest.gaps, JOB: _END_UNKNOWN})


def _goes_with(header: Header, manifest: StoreManifest) -> bool:
    return record_facts(header.manifest) == record_facts(manifest)


def _index_from(headers: list[Header]) -> pa.Table:
    """A failure hides the image's earlier records, but is not listed: a later job may have dropped it."""
    index = newest_entries([header.entries for header in reversed(headers)])
    return index.filter(index["error"].is_null())


def _keep_damaged(path: Path) -> None:
    """It may be all that names the images of an older shard."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        create_file(path.parent / f"{path.name}.{checksum_of(content):016x}.damaged", content)
