"""Adding images to a store, a sealed shard at a time."""

import time
from pathlib import Path
from typing import Self

from regionfeat.data.defaults import SHARD_SIZE
from regionfeat.data.index import SHARDS, Entry, write_journal
from regionfeat.data.records import encode_regions, encode_scene_graph
from regionfeat.data.regions import Regions
from regionfeat.data.shards import Place, ShardWriter

SEAL_SECONDS = 60.0


class StoreWriter:
    """Seals a shard by count, by time and on leaving its `with` block. Any number may write to one store."""

    def __init__(self, store: Path, shard_size: int = SHARD_SIZE, seal_seconds: float = SEAL_SECONDS) -> None:
        self._store, self._shard_size = store, shard_size
        self._seal_seconds = seal_seconds
        self._shard: ShardWriter | None = None
        self._entries: list[Entry] = []
        self._deadline = time.monotonic() + seal_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._seal()  # after an error or Ctrl-C too: every entry is of a committed record

    def add(self, source: Entry, regions: Regions) -> int:
        """Store an image, and return its record's checksum. `source` holds its id and the file that it came from."""
        self._shard = self._shard or ShardWriter(self._store / SHARDS)
        slot, checksum = self._shard.add(encode_regions(regions))
        entry = source._replace(regions=len(regions), slot=slot, checksum=checksum)
        if regions.scene_graph is not None:
            graph = self._shard.add(encode_scene_graph(regions.scene_graph))
            entry = entry._replace(
                graph_source=regions.scene_graph.source, graph_slot=graph[0], graph_checksum=graph[1]
            )
        self._append(entry)
        return checksum

    def add_failure(self, source: Entry, reason: str) -> None:
        self._append(source._replace(error=reason))

    def _append(self, entry: Entry) -> None:
        self._entries.append(entry)
        if len(self._entries) >= self._shard_size or time.monotonic() >= self._deadline:
            self._seal()

    def _seal(self) -> None:
        shard, entries = self._shard, self._entries
        self._shard, self._entries, self._deadline = None, [], time.monotonic() + self._seal_seconds
        name, places = shard.close() if shard else (None, [])
        if entries:
            # The journal goes first, so that no sealed shard is ever left unaccounted for.
            write_journal(self._store, [_placed(entry, name, places) for entry in entries])
            if shard and name:
                shard.seal(name)


def _placed(entry: Entry, shard: str | None, places: list[Place]) -> Entry:
    if entry.slot is not None:
        offset, length = places[entry.slot]
        entry = entry._replace(shard=shard, offset=offset, length=length)
    if entry.graph_slot is not None:
        offset, length = places[entry.graph_slot]
        entry = entry._replace(graph_shard=shard, graph_offset=offset, graph_length=length)
    return entry
