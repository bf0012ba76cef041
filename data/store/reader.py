"""Reading a store."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest
from regionfeat.data.io.locations import location
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.regions import Labels, Regions, SceneGraph
from regionfeat.data.store.gaps import missing_parts, store_gaps
from regionfeat.data.store.index import SHARDS, Entry, read_index
from regionfeat.data.store.records import decode_regions, decode_scene_graph
from regionfeat.data.store.shard_reading import Record, open_shards


class Failure(NamedTuple):
    """An image that is not in the store, and why."""

    id: str
    reason: str


class _Locations:
    """Where one kind of record lies for each image. Arrays, so that forked loader workers share their memory."""

    def __init__(self, index: pa.Table, prefix: str) -> None:
        shards = index[f"{prefix}shard"].combine_chunks().dictionary_encode()
        self.names = shards.dictionary.to_pylist()
        columns = (shards.indices, *(index[prefix + name] for name in ("offset", "length", "checksum")))
        self.shards, self.offsets, self.lengths, self.checksums = (column.fill_null(0).to_numpy() for column in columns)

    def at(self, row: int) -> Record:
        name = self.names[self.shards.item(row)]
        return name, self.offsets.item(row), self.lengths.item(row), self.checksums.item(row)


class Store(Mapping[str, Regions]):
    """A read-only mapping from image id to `Regions`, in sorted order, as the store stood when it was opened.

    Records are read on demand and checked. It is safe in threads, and in processes whether forked or spawned.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.manifest = STORE.read_manifest(folder := location(path))
        self.path = folder.resolve()
        self.labels = Labels(self.manifest.labels.objects, self.manifest.labels.attributes)
        self.feature_width: int = self.manifest.feature_width
        self.fingerprint = digest(self.manifest.fingerprint)

        self.gaps = store_gaps(self.manifest)
        self.entries = index = read_index(self.path, self.manifest.complete)  # with those that failed
        failed = index.filter(index["error"].is_valid())
        self.failed = list(map(Failure, failed["id"].to_pylist(), failed["error"].to_pylist()))
        self.index = index.filter(index["error"].is_null()) if self.failed else index
        self._shards = open_shards(self.path / SHARDS)
        self._regions, self._graphs = _Locations(self.index, ""), _Locations(self.index, "graph_")
        self._has_graph = self.index["graph_shard"].is_valid().to_numpy()

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.index["id"].to_pylist())}

    def __getitem__(self, image_id: str) -> Regions:
        regions, graph = self.records(image_id)
        return decode_regions(regions, image_id, self.labels, partial(decode_scene_graph, graph) if graph else None)

    def __getitems__(self, keys: Sequence[str | int]) -> list[Regions]:
        """What a DataLoader calls for a batch: ids, or places in the store's order.

        `store[42]` stays a KeyError, or it would silently be another image than `store["42"]`.
        """
        image_ids = [key if isinstance(key, str) else self.index["id"][int(key)].as_py() for key in keys]
        self.fetch(image_ids)
        return [self[image_id] for image_id in image_ids]

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {len(self):,} images)"

    def features(self, image_id: str, most: int | None = None) -> NDArray[np.floating[Any]]:
        """An image's features alone, (N, D), which is quicker than its whole record. See `Regions.best_rows`."""
        regions = self.regions_alone(image_id)
        return regions.features[regions.best_rows(most)]

    def regions_alone(self, image_id: str) -> Regions:
        """An image's record without its scene graph, which is then not read."""
        return decode_regions(self._shards.read(*self._regions.at(self._rows[image_id])), image_id, self.labels, None)

    def scene_graph(self, image_id: str) -> SceneGraph | None:
        """An image's scene graph, without reading its features."""
        row = self._rows[image_id]
        return decode_scene_graph(self._shards.read(*self._graphs.at(row))) if self._has_graph[row] else None

    def records(self, image_id: str) -> tuple[bytearray, bytearray | None]:
        """An image's regions and scene graph, as they are stored."""
        row, read = self._rows[image_id], self._shards.read
        return read(*self._regions.at(row)), read(*self._graphs.at(row)) if self._has_graph[row] else None

    def check(self, image_id: str) -> None:
        """Raise `DamagedError` unless the image's records are intact in the store itself, whatever is cached."""
        for record in self._records_of([image_id], regions=True, graphs=True):
            self._shards.read_original(*record)

    def fetch(self, image_ids: Iterable[str], regions: bool = True, graphs: bool = True) -> None:
        """Say which images are about to be read, so that those in a bucket are downloaded side by side."""
        self._shards.fetch(self._records_of(image_ids, regions, graphs))

    def _records_of(self, image_ids: Iterable[str], regions: bool, graphs: bool) -> Iterator[Record]:
        for row in map(self._rows.__getitem__, image_ids):
            if regions:
                yield self._regions.at(row)
            if graphs and self._has_graph[row]:
                yield self._graphs.at(row)

    def entry(self, image_id: str) -> Entry:
        """The image's row of the index."""
        return Entry(**self.index.slice(self._rows[image_id], 1).to_pylist()[0])

    def named_gaps(self) -> tuple[str, ...]:
        """As what is made from the store records them."""
        return tuple(f"{self.path.name} was not finished: {reason}" for reason in self.gaps.values())

    def omissions(self) -> list[str]:
        """Its gaps, and what it lacks although its jobs have all ended."""
        gaps = self.gaps | missing_parts(self.manifest.parts)
        failed = [f"{len(self.failed):,} inputs had failed, such as {self.failed[0].id}"] if self.failed else []
        return [*gaps.values(), *failed]

    def require_finished(self, partial: bool) -> None:
        """Refuse a store that lacks images that it was meant to hold, unless the user asked for `partial` data."""
        if self.gaps and not partial:
            raise RegionfeatError(
                f"{self.path} is not finished: {'; '.join(self.gaps.values())}. Run the command that makes it again, "
                f"or pass --partial to go on with the {len(self):,} images that it has"
            )

    def source_bytes(self, image_id: str) -> int:
        """The size of the file that the image came from."""
        return int(self.index["source_bytes"][self._rows[image_id]].as_py())

    def checksums(self, image_id: str) -> tuple[int, int]:
        """Those of the image's regions and of its scene graph. They change whenever the record does."""
        row = self._rows[image_id]
        return self._regions.checksums.item(row), self._graphs.checksums.item(row)


def open_store(path: str | os.PathLike[str]) -> Store:
    """Open a store for reading, by its path or URL."""
    return Store(path)
