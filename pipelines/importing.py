"""`import`: other tools' feature files into a store, a row at a time. One process keeps a disk busy."""

import dataclasses
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.exchange.formats import FeatureFile, export_gaps, find_feature_files
from regionfeat.data.exchange.mmf import data_file
from regionfeat.data.exchange.reading import Row
from regionfeat.data.exchange.sizes import in_pixels
from regionfeat.data.io.files import digest, output_path
from regionfeat.data.io.locations import Paths, local_path, local_paths
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.fingerprint import Fingerprint, require_same
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import LabelNames, Origin, StoreManifest
from regionfeat.data.regions import NO_LABELS, Labels, Regions
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import StoreJob, store_gaps
from regionfeat.data.store.index import Entry, fold_journal, folding, forget_failures
from regionfeat.data.store.numbering import require_numbering
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.records import encode_regions
from regionfeat.data.store.shards import checksum_of
from regionfeat.data.store.verify import lost_images
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.images.image_file import printable
from regionfeat.extract.images.photo_sizes import PhotoSizes
from regionfeat.extract.images.versions import file_version
from regionfeat.extract.weights.finding import read_labels
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.relating import ImportedGraphs, OtherEdgesError, geometric_if_kept, replace_edges

_SAMPLED_ROWS = 9
_NAMES_SHOWN = 3

_log = logging.getLogger(__name__)


class ImportReport(NamedTuple):
    """What became of the files' rows."""

    imported: int
    already_stored: int
    repeated: int  # the same as an earlier row
    failed: list[Failure]  # each reason names the file and the line
    partial: Sequence[str] = ()  # why the store is not whole, if it is not


def import_features(
    files: Paths,
    out: str | os.PathLike[str],
    *,
    source: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    photos: str | os.PathLike[str] | None = None,
    numbers: str | None = None,
    relations: str | os.PathLike[str] | None = None,
    shard_size: int = SHARD_SIZE,
    overwrite: bool = False,
) -> ImportReport:
    """Store every intact row of some feature files, whose layout is recognised.

    Args:
        files: TSV, HDF5, npz, npy, LMDB or Parquet files, or folders of them.
        out: the store, which is made if need be.
        source: the features' name, and so the store's fingerprint. By default it is made from the files.
        labels: a folder with objects_vocab.txt and attributes_vocab.txt. Without names, labels are their numbers.
        photos: a folder of the photos, for sizes that the files lack. The store remembers it.
        numbers: "coco" or "visual-genome", where ids are bare numbers and the files' names do not say whose.
        relations: "builtin", "geometric" or a relation run, which gives labelled images their scene graphs.
        shard_size: the most images in one shard.
        overwrite: empty the store first.
    """
    require_shard_size(shard_size)
    require_numbering(numbers)
    out, given = output_path(out), local_paths(files, "the files to import")
    found = list({file.path: file for path in given for file in find_feature_files(path)}.values())
    sample = _first_intact(found)
    origin = _origin(found, sample, source, None if labels is None else read_labels(local_path(labels, "labels")))
    width, dtype = _commonest_shape(sample)
    new = StoreManifest(
        complete=False,
        fingerprint=origin.fingerprint,
        weights=None,
        precision=None,
        dtype=dtype,
        feature_width=width,
        labels=LabelNames(*origin.labels),
        numbers=origin.numbers,
    )
    misfits = [_misfit(regions, new) for regions in sample]
    if all(misfits):
        raise RegionfeatError(f"nothing could be imported. Image {sample[0].id}: {misfits[0]}")
    chosen = None if relations is None else RelationSource(relations)
    if chosen:
        chosen.require_suitable(origin.fingerprint, Labels(*origin.labels))
    photos = photos and os.path.abspath(local_path(photos, "photos"))
    sizes = PhotoSizes(Path(photos)) if photos else None
    gaps, sources = export_gaps(found, given), [printable(str(file.path)) for file in found]
    with STORE.claim(out) as manifest:
        if manifest and not overwrite:
            _require_same_features(Store(out), new, found, sample)
        else:
            if manifest and _is_same_import(out, origin.fingerprint, sample):
                new = replace(new, fingerprint=manifest.fingerprint)
                chosen = chosen or geometric_if_kept(out)
            STORE.clear(out)
            manifest = new
        if not sizes and manifest.photos and os.path.isdir(manifest.photos):
            sizes = PhotoSizes(Path(manifest.photos))
        manifest = replace(manifest, numbers=numbers or manifest.numbers, photos=photos or manifest.photos)
        names = list(map(os.path.basename, sources))
        (job := StoreJob(out, names)).begin(manifest, names, sources)
        fold_journal(out)
        with folding(out), job.withdrawn_on(OtherEdgesError):
            store = Store(out)
            report = (
                importer := _Import(store, shard_size, sizes, ImportedGraphs(store, chosen, found[0].origin))
            ).run(found)
        if chosen:
            replace_edges(out, chosen, shard_size)
        manifest = replace(manifest, guessed_sizes=importer.leaves_guessed_sizes())
        # What an earlier import found wrong at these paths has now been looked at again.
        roots = [Path(os.path.abspath(path)) for path in given]
        seen_again = dict.fromkeys(
            cause for cause in store_gaps(manifest) if any(map(Path(cause).is_relative_to, roots))
        )
        return report._replace(partial=list(job.end(manifest, seen_again | gaps | importer.unread).values()))


def _origin(files: list[FeatureFile], sample: list[Regions], source: str | None, labels: Labels | None) -> Origin:
    """That of the exports, or else one made from the files; with what the user has said in its place."""
    kinds = [file.origin and (file.origin.fingerprint.name, file.origin.labels) for file in files]
    other = next((file for file, kind in zip(files, kinds, strict=True) if kind != kinds[0]), None)
    if other and source is None:
        raise RegionfeatError(
            f"{files[0].path} and {other.path} are not known to be the same kind of features. "
            "Import them apart, or if they are, name the kind with --source"
        )
    carried = (None if other else files[0].origin) or Origin(_own_fingerprint(files, sample), NO_LABELS)
    owners = {file.origin and file.origin.numbers for file in files}
    fingerprint = Fingerprint(source=source) if source else carried.fingerprint
    return Origin(fingerprint, labels or carried.labels, carried.numbers if len(owners) == 1 else None)


def _own_fingerprint(files: list[FeatureFile], sample: list[Regions]) -> Fingerprint:
    """Any detector's file may be called features.tsv, so its first values count too."""
    names = sorted({printable(file.name()) for file in files})
    more = f" and {len(names) - _NAMES_SHOWN} more ({digest(names)})" if len(names) > _NAMES_SHOWN else ""
    values = digest([checksum_of(regions.features.tobytes()) for regions in sample])
    return Fingerprint(source=", ".join(names[:_NAMES_SHOWN]) + more, sample=values)


def _rows(files: list[FeatureFile]) -> Iterator[tuple[Entry, Row]]:
    """Each row, with its file as the index names it."""
    for file in files:
        size, time = file_version(str(data_file(file.path)))
        for row in file.rows():
            place = printable(f"{file.path.name}, {row.place}" if row.place else file.path.name)
            yield Entry(printable(row.id or place), printable(str(file.path)), size, time), row._replace(place=place)


def _first_intact(files: list[FeatureFile]) -> list[Regions]:
    """The same rows, in whatever order the files were given."""
    rows = _rows(sorted(files, key=lambda file: file.path.name))
    sample = list(itertools.islice((row.outcome for _, row in rows if isinstance(row.outcome, Regions)), _SAMPLED_ROWS))
    if not sample:
        first = next((f"{row.place}: {row.outcome}" for _, row in _rows(files)), f"{files[0].path.name} is empty")
        raise RegionfeatError(f"nothing could be imported. {first}")
    return sample


def _commonest_shape(sample: list[Regions]) -> tuple[int, str]:
    """By vote, since a row that is cut at the right place looks narrower."""
    votes = Counter((regions.features.shape[1], regions.features.dtype.name) for regions in sample)
    return max(votes, key=lambda shape: (votes[shape], shape))


def _require_same_features(store: Store, new: StoreManifest, files: list[FeatureFile], sample: list[Regions]) -> None:
    """The store keeps its own fingerprint, so what is added must be of its kind."""
    old, problem = store.manifest, f"these are not the features of {store.path}"
    if old.weights:
        raise RegionfeatError(f"{store.path} was extracted. Import into another --out, and `merge` the two")
    kinds = [{"source": m.fingerprint.name, "feature width": m.feature_width, "dtype": m.dtype} for m in (old, new)]
    cure = f"Use another --out, or --overwrite; or if they are of the same kind, pass --source {old.fingerprint.name!r}"
    require_same(kinds[0], kinds[1], problem, cure)
    only_named_alike = new.fingerprint.sample and new.fingerprint != old.fingerprint
    if only_named_alike and not _continues(store, files, sample):
        raise RegionfeatError(f"{problem}: the files have the same name as its own, and other values. {cure}")
    if new.labels.objects and new.labels != old.labels:
        raise RegionfeatError(f"{store.path} was imported with other label names, or none; use --overwrite")
    if len({new.numbers, old.numbers} - {None}) > 1:
        raise RegionfeatError(f"{store.path} has {old.numbers}'s numbers, and these are {new.numbers}'s")


def _continues(store: Store, files: list[FeatureFile], sample: list[Regions]) -> bool:
    """Whether the files are the store's own, as they were or mended, or are more from the same folder."""
    if not store or _holds_any(store, sample):
        return True
    sources, paths = set(store.index["source"].unique().to_pylist()), {printable(str(file.path)) for file in files}
    stored = sum(regions.id in store for regions in sample)
    if stored > 1 or (not stored and paths <= sources):  # Every value has changed, as under another detector.
        return False
    return not set(map(os.path.dirname, paths)).isdisjoint(map(os.path.dirname, sources))


def _holds_any(store: Store, sample: list[Regions]) -> bool:
    stored = (regions for regions in sample if regions.id in store)
    return any(checksum_of(encode_regions(regions)) == store.checksums(regions.id)[0] for regions in stored)


def _is_same_import(out: Path, fingerprint: Fingerprint, sample: list[Regions]) -> bool:
    """Whether --overwrite is reading the store's own files again, so that its datasets and runs still apply."""
    with suppress(DamagedError):
        old = Store(out)
        same_name = fingerprint.sample is not None and old.manifest.fingerprint.name == fingerprint.name
        return same_name and _holds_any(old, sample)
    return False


class _Import:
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
            rows = ((entry, row._replace(outcome=self._fitted(row))) for entry, row in _rows(files))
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
        if problem := _misfit(regions, self._store.manifest):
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


def _misfit(regions: Regions, manifest: StoreManifest) -> str | None:
    features, width, dtype = regions.features, manifest.feature_width, manifest.dtype
    labels = manifest.labels.objects, manifest.labels.attributes
    if (features.shape[1], features.dtype.name) != (width, dtype):
        return f"its features are {features.shape[1]} wide in {features.dtype.name}, not {width} in {dtype}"
    for ids, names in zip((regions.object_ids, regions.attribute_ids), labels, strict=True):
        if ids is not None and names and ids.max() >= len(names):
            return f"it has the label {ids.max()}, but there are only {len(names):,} names"
    return None
