"""Reads a store's postings: from its shards' label files, and from the records of a shard that has none."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.locations import is_remote
from regionfeat.data.io.prefetch import in_threads
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.regions import Labels
from regionfeat.data.store.header import has_header
from regionfeat.data.store.index import read_index
from regionfeat.data.store.label_files import LabelFile
from regionfeat.data.store.postings import PostingCollector, Postings
from regionfeat.data.store.reader import Store

Result = TypeVar("Result")

_COLUMNS = ("id", "shard", "slot", "graph_shard", "graph_slot")
_SCANNED_AT_ONCE = 1000  # images
_WORTH_A_HINT = 10_000  # images

_log = logging.getLogger(__name__)


class Piece(NamedTuple):
    """Some images' postings."""

    postings: Postings | LabelFile
    images: NDArray[np.int32]  # each slot's row of the index, or -1 for a record that is not in use

    def between(self, first: int, last: int) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """The postings of the terms from `first` to `last`, after their images' rows."""
        found = self.postings.between(first, last)
        rows = self.images.take(found["slot"], mode="clip")  # The last is always -1.
        return (rows, found) if rows.min(initial=0) >= 0 else (rows[rows >= 0], found[rows >= 0])


class LabelIndex:
    """Over some rows of a store's index. `open_store` is called only if records must be read."""

    def __init__(self, folder: Path, labels: Labels, index: pa.Table, open_store: Callable[[], Store]) -> None:
        self.folder, self.labels, self.ids = folder, labels, index["id"]
        self._open_store = open_store
        self._images = _images_by_slot(index)

    @classmethod
    def of(cls, store: Store, index: pa.Table | None = None) -> "LabelIndex":
        return cls(store.path, store.labels, store.index if index is None else index, lambda: store)

    @classmethod
    def at(cls, folder: Path) -> "LabelIndex":
        """Loads a few columns of the index, which is several times quicker than opening a large store."""
        manifest = STORE.read_manifest(folder)
        labels = Labels(manifest.labels.objects, manifest.labels.attributes)
        return cls(folder, labels, read_index(folder, manifest.complete, _COLUMNS), partial(Store, folder))

    def read(self, reader: Callable[[Piece], Result]) -> list[Result]:
        """What `reader` makes of each piece. An image may be in several."""
        results, unread = self.read_files(reader)
        if len(unread) >= _WORTH_A_HINT:
            _log.warning(
                "%s images have no intact label file, so their records are read. "
                "`regionfeat merge STORE --out NEW` makes a store that is quick to search",
                f"{len(unread):,}",
            )
        return [*results, *map(reader, self.scan(unread))]

    def read_files(self, reader: Callable[[Piece], Result]) -> tuple[list[Result], list[int]]:
        """Also returns the rows of the images that lack a file, in the order in which they lie."""
        results, unread = [], list[int]()

        def read_one(shard: str) -> None:
            images = self._images[shard]
            try:
                if has_header(shard):
                    results.append(reader(Piece(LabelFile(self.folder, shard), images)))
                    return
            except DamagedError:
                pass  # The records say the same, and `verify` reports it.
            unread.extend(images[images >= 0].tolist())

        if is_remote(self.folder):
            in_threads(read_one, self._images)
        else:
            for shard in self._images:
                read_one(shard)
        return results, list(dict.fromkeys(unread))

    def scan(self, rows: list[int]) -> Iterator[Piece]:
        """Pieces made from these images' records."""
        if not rows:
            return
        store, image_ids = self._open_store(), progress(self.ids.take(rows).to_pylist(), "images")
        for start in range(0, len(rows), _SCANNED_AT_ONCE):
            batch, collector = rows[start : start + _SCANNED_AT_ONCE], PostingCollector(self.labels)
            for slot in range(len(batch)):
                regions, graph = store.records(next(image_ids))
                collector.add_regions(slot, regions)
                if graph:
                    collector.add_graph(slot, graph)
            yield Piece(collector.postings(), np.array([*batch, -1], np.int32))


def _images_by_slot(index: pa.Table) -> dict[str, NDArray[np.int32]]:
    """For each shard in use, as `Piece.images`. A slot holds either kind of record, so one array serves both."""
    shards, slots = (
        pa.chunked_array([*index[name].chunks, *index[f"graph_{name}"].chunks], index[name].type)
        for name in ("shard", "slot")
    )
    rows = np.tile(np.arange(len(index), dtype=np.int32), 2)
    if shards.null_count:
        rows, shards, slots = rows[shards.is_valid().to_numpy()], shards.drop_null(), slots.drop_null()
    encoded = shards.dictionary_encode().combine_chunks()
    numbers, places = encoded.indices.to_numpy(), slots.to_numpy()
    sizes = np.zeros(len(encoded.dictionary), np.int64)
    np.maximum.at(sizes, numbers, places + 2)
    images, ends = np.full(sizes.sum(), -1, np.int32), sizes.cumsum()
    images[(ends - sizes)[numbers] + places] = rows
    return dict(zip(encoded.dictionary.to_pylist(), np.split(images, ends)[:-1], strict=True))
