"""Adding images to a store, a sealed shard at a time."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import msgspec

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.manifests.folders import MANIFEST, STORE
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.regions import Labels, Regions, SceneGraph
from regionfeat.data.store.defaults import SHARD_SIZE
from regionfeat.data.store.header import THIS_SHARD, encode_header, record_facts
from regionfeat.data.store.index import SHARDS, Entry, journal_name, write_journal
from regionfeat.data.store.label_files import write_label_file
from regionfeat.data.store.postings import PostingCollector
from regionfeat.data.store.records import EncodedImage, encode_image, encode_scene_graph
from regionfeat.data.store.shards import Place, ShardWriter

SEAL_SECONDS = 45.0  # With one more image on a slow processor, that is a minute.


class StoreWriter:
    """Seals a shard by count, by time and on leaving its `with` block. Any number may write to one store."""

    def __init__(
        self,
        store: Path,
        shard_size: int = SHARD_SIZE,
        seal_seconds: float = SEAL_SECONDS,
        unit: str = "",
        manifest: StoreManifest | None = None,
    ) -> None:
        """`unit` begins the names of its journal files, by which a repeat of that unit of work finds them.

        `manifest` is the store's, if the caller has read it and checked that its images belong there.
        """
        self._unit, self._manifest = unit, manifest or STORE.read_manifest(store)
        self._store, self._shard_size, self._seal_seconds = store, shard_size, seal_seconds
        self._shard: ShardWriter | None = None
        self._labels = Labels(self._manifest.labels.objects, self._manifest.labels.attributes)
        self._postings = PostingCollector(self._labels)
        self._entries: dict[str, Entry] = {}  # by id, so that an image's last entry is its only one
        self._deadline = time.monotonic() + seal_seconds
        self._lock, self._closed = threading.RLock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()  # after an error or Ctrl-C too: every entry is of a committed record

    def add(self, source: Entry, regions: Regions) -> int:
        """Store an image, and return its record's checksum. `source` holds its id and the file that it came from."""
        return self.add_encoded(source, encode_image(regions))

    def add_encoded(self, source: Entry, image: EncodedImage) -> int:
        entry = source._replace(regions=image.rows, graph_source=image.graph_source)
        return self.add_records(entry, image.regions, image.graph)

    def add_records(self, entry: Entry, regions: bytes | bytearray, graph: bytes | bytearray | None) -> int:
        with self._open():
            self._shard = self._shard or ShardWriter(self._store / SHARDS)
            slot, checksum = self._shard.add(regions)
            self._postings.add_regions(slot, regions)
            entry = entry._replace(slot=slot, checksum=checksum)
            if graph is not None:
                graph_slot, graph_checksum = self._shard.add(graph)
                self._postings.add_graph(graph_slot, graph)
                entry = entry._replace(graph_slot=graph_slot, graph_checksum=graph_checksum)
            self._entries[entry.id] = entry
        return checksum

    def replace_graph(self, stored: Entry, graph: SceneGraph, run: str | None) -> None:
        """Give a stored image another scene graph, by the relation run with the id `run`. Its regions stay put."""
        with self._open():
            self._shard = self._shard or ShardWriter(self._store / SHARDS)
            slot, checksum = self._shard.add(record := encode_scene_graph(graph))
            self._postings.add_graph(slot, record)
            entry = stored._replace(graph_source=graph.source, graph_run=run, graph_slot=slot, graph_checksum=checksum)
            self._entries[entry.id] = entry

    def add_failure(self, source: Entry, reason: str) -> None:
        with self._open():
            self._entries[source.id] = source._replace(error=reason)

    def seal(self) -> None:
        with self._lock:
            shard, entries, postings = self._shard, list(self._entries.values()), self._postings
            self._postings = PostingCollector(self._labels)
            self._shard, self._entries, self._deadline = None, {}, time.monotonic() + self._seal_seconds
            try:
                if entries:
                    self._publish(shard, entries, postings)
            finally:
                if shard:
                    shard.discard()

    def close(self) -> None:
        """Seal, and take nothing more. Another thread may call this."""
        with self._lock:
            self._closed = True
            self.seal()

    def _publish(self, shard: ShardWriter | None, entries: list[Entry], postings: PostingCollector) -> None:
        journal = journal_name(self._unit)

        def header(places: list[Place], size: int) -> bytes:
            placed = [_placed(entry, THIS_SHARD, places) for entry in entries]
            return encode_header(journal, self._manifest, placed, size)

        name, places = shard.close(header) if shard else (None, [])
        self._require_same_store()
        # The shard goes last, so that no sealed one is ever left unaccounted for, or without its label file.
        write_journal(self._store, journal, [_placed(entry, name, places) for entry in entries])
        if shard and name:
            if self._labels.objects:
                write_label_file(self._store, name, postings.postings())
            shard.seal(name)

    def _require_same_store(self) -> None:
        """A worker can outlive its job. This is one read, where `read_manifest` would be several in a bucket."""
        try:
            now = msgspec.convert(json.loads((self._store / MANIFEST).read_bytes()), StoreManifest)
        except FileNotFoundError:
            raise DamagedError(self._store / MANIFEST, "is missing", STORE.cure) from None
        except (ValueError, msgspec.ValidationError) as error:
            raise DamagedError(self._store / MANIFEST, f"is damaged ({error})", STORE.cure) from error
        if (record_facts(now), now.precision) != (record_facts(self._manifest), self._manifest.precision):
            raise RegionfeatError(f"{self._store} has been replaced by a store of other features since this job began")

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise RegionfeatError("the job was stopped; run the same command again to resume")
            yield
            if len(self._entries) >= self._shard_size or time.monotonic() >= self._deadline:
                self.seal()


def _placed(entry: Entry, shard: str | None, places: list[Place]) -> Entry:
    if entry.slot is not None and entry.shard is None:
        offset, length = places[entry.slot]
        entry = entry._replace(shard=shard, offset=offset, length=length)
    if entry.graph_slot is not None:
        offset, length = places[entry.graph_slot]
        entry = entry._replace(graph_shard=shard, graph_offset=offset, graph_length=length)
    return entry
