"""Storing the rows of feature files, and keeping count of what became of each."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from regionfeat.data.exchange.formats import FeatureFile
from regionfeat.data.exchange.mmf import data_file
from regionfeat.data.exchange.reading import Row
from regionfeat.data.exchange.sizes import in_pixels
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.regions import Regions
from regionfeat.data.store.index import Entry, fold_journal, forget_failures
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.records import encode_regions
from regionfeat.data.store.shards import checksum_of
from regionfeat.data.store.verify import lost_images
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.images.image_file import printable
from regionfeat.extract.images.photo_sizes import PhotoSizes
from regionfeat.extract.images.versions import file_version
from regionfeat.pipelines.relating import ImportedGraphs

_log = logging.getLogger(__name__)


class ImportReport(NamedTuple):
    """What became of the files' rows."""

    imported: int
    already_stored: int
    repeated: int  # the same as an earlier row
    failed: list[Failure]  # each reason names the file and the line
    partial: Sequence[str] = ()  # why the store is not whole, if it is not


def rows_of(files: list[FeatureFile]) -> Iterator[tuple[Entry, Row]]:
    """Each row, with its file as the index names it."""
    for file in files:
        size, time = file_version(str(data_file(file.path)))
        for row in file.rows():
            place = printable(f"{file.path.name}, {row.place}" if row.place else file.path.name)
            yield Entry(printable(row.id or place), printable(str(file.path)), size, time), row._replace(place=place)


class Importer:
    """Of two intact rows for an image the first stays, unless its file has changed since it was imported."""

    def __init__(self, store: Store, shard_size: int, photos: PhotoSizes | None, graphs: ImportedGraphs) -> None:
        self._graphs = graphs
        self._store, self._shard_size, self._photos = store, shard_size, photos
        self._lost = lost_images(store)
        self._class_ids = {name: index for index, name in enumerate(store.labels.objects)}
        self._checksums: dict[str, int] = {}  # of the images met in this run
        self._counts: Counter[str] = Counter()
        self.unread: dict[str, str] = {}  # why a file could not be read to its end, by its path

    def run(self, files: list[FeatureFile]) -> ImportReport:
        failures: list[tuple[Entry, str]] = []
        with StoreWriter(self._store.path, self._shard_size) as writer:
            rows = ((entry, row._replace(outcome=self._fitted(row))) for entry, row in rows_of(files))
            with closing(look_ahead(lambda pair: self._take(*pair, writer), rows, threads=1)) as taken:
                for (entry, row), problem in progress(taken, "rows"):
                    if problem.result():
                        failures.append((entry, f"{row.place}: {problem.result()}"))
                    if row.id is None and row.place == os.path.basename(entry.source):
                        self.unread[entry.source] = f"{row.place} could not be read to its end"
        self._record(failures, files)
        if self._counts["guessed"]:
            count = f"{self._counts['guessed']:,}"
            cure = "They are not in the --photos folder" if self._photos else "For real sizes, add --photos FOLDER"
            _log.warning(
                "The files do not give the size of %s images. Their records say that it is a guess: the extent of "
                "their boxes, or 1 by 1 for boxes from 0 to 1. %s",
                count,
                cure,
            )
        if self._counts["outside"]:
            count = f"{self._counts['outside']:,}"
            _log.warning("Warning: %s images have boxes far outside them; are width and height swapped?", count)
        if self._counts["unnamed"]:
            _log.warning("Labels are kept as numbers. For names, import with --labels DIR (and --overwrite)")
        if self._counts["unlisted"]:
            _log.warning("Class names are left out. To keep them, list them all for --labels DIR (and --overwrite)")
        failed = [Failure(entry.id, reason + self._consolation(entry.id)) for entry, reason in failures]
        return ImportReport(self._counts["imported"], self._counts["stored"], self._counts["repeated"], failed)

    def leaves_guessed_sizes(self) -> bool:
        met_all = all(image_id in self._checksums for image_id in self._store)
        return self._counts["guessed"] > 0 or (self._store.manifest.guessed_sizes and not met_all)

    def _fitted(self, row: Row) -> Regions | str:
        """The regions with their size and labels, or else why they cannot go in this store."""
        regions = row.outcome
        if isinstance(regions, str):
            return regions
        if problem := misfit(regions, self._store.manifest):
            return problem
        if regions.size_is_guessed and self._photos and (size := self._photos.size(row.id or regions.id)):
            regions = in_pixels(dataclasses.replace(regions, width=size[0], height=size[1], size_is_guessed=False))
        if row.classes and self._class_ids.keys() >= set(row.classes):
            ids = np.array([self._class_ids[name] for name in row.classes], np.int32)
            regions = dataclasses.replace(regions, object_ids=ids)
        return regions

    def _take(self, entry: Entry, row: Row, writer: StoreWriter) -> str | None:
        """Store a row, or say what is wrong with it."""
        if isinstance(row.outcome, str):
            return row.outcome
        self._counts["guessed"] += row.outcome.size_is_guessed
        is_stored = entry.id in self._store and entry.id not in self._lost
        if entry.id in self._checksums or is_stored:
            checksum = checksum_of(encode_regions(row.outcome))
            if checksum == (self._checksums.get(entry.id) or self._store.checksums(entry.id)[0]):
                self._counts["repeated" if entry.id in self._checksums else "stored"] += 1
                self._checksums[entry.id] = checksum
                return None
            if entry.id in self._checksums or not (self._has_changed(entry) or self._settles_size(row.outcome)):
                return "its values differ from those that came before"
        regions, run = self._graphs.with_graph(row.outcome)
        self._checksums[entry.id] = writer.add(entry._replace(graph_run=run), regions)
        self._counts["imported"] += 1
        self._counts["unlisted"] += bool(row.classes) and row.outcome.object_ids is None
        corner = row.outcome.boxes[:, 2:].max(axis=0)
        self._counts["outside"] += bool(corner[0] > 1.1 * row.outcome.width or corner[1] > 1.1 * row.outcome.height)
        self._counts["unnamed"] += row.outcome.object_ids is not None and not self._store.labels.objects
        return None

    def _has_changed(self, entry: Entry) -> bool:
        old = self._store.entry(entry.id)
        return old.source == entry.source and old[:4] != entry[:4]

    def _settles_size(self, new: Regions) -> bool:
        """Whether the row gives the stored image its real size, or says that the size which it has is a guess."""
        old = self._store[new.id]
        same_size = (old.width, old.height) == (new.width, new.height)
        says_more = old.size_is_guessed != new.size_is_guessed and (old.size_is_guessed or same_size)
        return says_more and np.array_equal(old.features, new.features)

    def _is_kept(self, image_id: str) -> bool:
        return image_id in self._checksums or image_id in self._store

    def _consolation(self, image_id: str) -> str:
        return f" (the store has image {image_id} from another row)" if self._is_kept(image_id) else ""

    def _record(self, failures: list[tuple[Entry, str]], files: list[FeatureFile]) -> None:
        """Put this run's failures in place of these files' earlier ones. An intact row wins over a broken one."""
        path, sources = self._store.path, {printable(str(file.path)) for file in files}
        fold_journal(path)
        forget_failures(path, lambda entry: entry.source in sources)
        with StoreWriter(path) as writer:
            for entry, reason in {entry.id: (entry, reason) for entry, reason in failures}.values():
                if not self._is_kept(entry.id):
                    writer.add_failure(entry, printable(reason))


def misfit(regions: Regions, manifest: StoreManifest) -> str | None:
    features, width, dtype = regions.features, manifest.feature_width, manifest.dtype
    labels = manifest.labels.objects, manifest.labels.attributes
    if (features.shape[1], features.dtype.name) != (width, dtype):
        return f"its features are {features.shape[1]} wide in {features.dtype.name}, not {width} in {dtype}"
    for ids, names in zip((regions.object_ids, regions.attribute_ids), labels, strict=True):
        if ids is not None and names and ids.max() >= len(names):
            return f"it has the label {ids.max()}, but there are only {len(names):,} names"
    return None
