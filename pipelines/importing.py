"""`import`: other tools' feature files into a store, a row at a time. One process keeps a disk busy."""

import dataclasses
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from regionfeat.data.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.formats import FeatureFile, find_feature_files
from regionfeat.data.exchange.mmf import data_file
from regionfeat.data.exchange.origin import Origin
from regionfeat.data.exchange.reading import Row
from regionfeat.data.files import Paths, as_paths, digest
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import STORE
from regionfeat.data.index import Entry, fold_journal, folding, forget_failures
from regionfeat.data.lookahead import look_ahead
from regionfeat.data.progress import Progress
from regionfeat.data.records import encode_regions
from regionfeat.data.regions import NO_LABELS, Labels, Regions
from regionfeat.data.shards import checksum_of
from regionfeat.data.store import Failure, Store
from regionfeat.data.store_writer import StoreWriter
from regionfeat.data.verification import lost_images
from regionfeat.extract.sources import describe_file, printable
from regionfeat.extract.weights import VISUAL_GENOME, read_labels
from regionfeat.graphs.scene import geometric_scene_graph

_VOTERS = 9  # intact rows that settle the features' width, since a row cut at the right place looks narrower
_NAMES_SHOWN = 3

_log = logging.getLogger(__name__)


class ImportReport(NamedTuple):
    """What became of the files' rows."""

    imported: int
    already_stored: int
    repeated: int  # the same as an earlier row
    failed: list[Failure]  # each reason names the file and the line


def import_features(
    files: Paths,
    out: str | os.PathLike[str],
    *,
    source: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    shard_size: int = SHARD_SIZE,
    overwrite: bool = False,
) -> ImportReport:
    """Store every intact row of some feature files, whose layout is recognised.

    Args:
        files: TSV, HDF5, npz, mmf LMDB or Parquet files, or folders of them.
        out: the store, which is made if need be.
        source: the features' name, and so the store's fingerprint. By default it is made from the files' names.
        labels: a folder with objects_vocab.txt and attributes_vocab.txt. Without names, labels are their numbers.
        shard_size: the most images in one shard.
        overwrite: empty the store first.
    """
    require_shard_size(shard_size)
    found = list({file.path: file for path in as_paths(files) for file in find_feature_files(path)}.values())
    origin = _origin(found, source, None if labels is None else read_labels(Path(labels)))
    shape = _commonest_shape(found)
    fields = {"fingerprint": {"source": origin.source}, "weights": None, "precision": None, **shape}
    out = Path(out)
    with STORE.claim(out) as manifest:
        if manifest and not overwrite:
            _require_same_features(out, manifest, fields, origin.labels)
        else:
            STORE.clear(out)
            manifest = {**fields, "labels": origin.labels._asdict()}
        STORE.write_manifest(out, {**manifest, "finished": False})
        fold_journal(out)
        with folding(out):
            report = _Import(Store(out), shard_size).run(found)
        STORE.write_manifest(out, {**manifest, "finished": True})
    return report


def _origin(files: list[FeatureFile], source: str | None, labels: Labels | None) -> Origin:
    other = next((file for file in files if file.origin != files[0].origin), None)
    if other and source is None:
        raise RegionfeatError(
            f"{files[0].path} and {other.path} are not known to be the same kind of features. "
            "Import them apart, or if they are, name the kind with --source"
        )
    names = sorted({printable(file.name()) for file in files})
    more = f" and {len(names) - _NAMES_SHOWN} more ({digest(names)})" if len(names) > _NAMES_SHOWN else ""
    carried = (None if other else files[0].origin) or Origin(", ".join(names[:_NAMES_SHOWN]) + more, NO_LABELS)
    return Origin(source or carried.source, labels or carried.labels)


def _rows(files: list[FeatureFile]) -> Iterator[tuple[Entry, Row]]:
    """Each row, with its file as the index names it."""
    for file in files:
        _, _, size, time = describe_file("", str(data_file(file.path)))
        for row in file.rows():
            place = printable(f"{file.path.name}, {row.place}" if row.place else file.path.name)
            yield Entry(printable(row.id or place), printable(str(file.path)), size, time), row._replace(place=place)


def _commonest_shape(files: list[FeatureFile]) -> dict[str, Any]:
    intact = (row.outcome.features for _, row in _rows(files) if isinstance(row.outcome, Regions))
    votes = Counter((features.shape[1], features.dtype.name) for features in itertools.islice(intact, _VOTERS))
    if not votes:
        first = next((f"{row.place}: {row.outcome}" for _, row in _rows(files)), f"{files[0].path.name} is empty")
        raise RegionfeatError(f"nothing could be imported. {first}")
    width, dtype = max(votes, key=lambda shape: (votes[shape], shape))
    return {"feature_width": width, "dtype": dtype}


def _require_same_features(out: Path, manifest: dict[str, Any], fields: dict[str, Any], labels: Labels) -> None:
    recorded, given = (
        {**facts["fingerprint"], "feature width": facts["feature_width"], "dtype": facts["dtype"]}
        for facts in (manifest, fields)
    )
    cure = "Use another --out, or --overwrite"
    if name := manifest["fingerprint"].get("source"):
        cure += f"; or if they are of the same kind, pass --source {name!r}"
    require_same(recorded, given, f"these are not the features of {out}", cure)
    if labels != NO_LABELS and digest(labels._asdict()) != digest(manifest["labels"]):
        raise RegionfeatError(f"{out} was imported with other label names, or none; use --overwrite")


class _Import:
    """Of two intact rows for an image the first stays, unless its file has changed since it was imported."""

    def __init__(self, store: Store, shard_size: int) -> None:
        self._store, self._shard_size = store, shard_size
        self._lost = lost_images(store)
        self._checksums: dict[str, int] = {}  # of the images met in this run
        self._counts: Counter[str] = Counter()

    def run(self, files: list[FeatureFile]) -> ImportReport:
        failures: list[tuple[Entry, str]] = []
        with StoreWriter(self._store.path, self._shard_size) as writer, Progress(None, "rows") as progress:
            rows = ((entry, row._replace(outcome=_fitted(row.outcome, self._store))) for entry, row in _rows(files))
            with closing(look_ahead(lambda pair: self._take(*pair, writer), rows, threads=1)) as taken:
                for done, ((entry, row), problem) in enumerate(taken):
                    if problem.result():
                        failures.append((entry, f"{row.place}: {problem.result()}"))
                    progress.update(done)
        self._record(failures, files)
        if self._counts["guessed"]:
            count = f"{self._counts['guessed']:,}"
            _log.warning("The files do not give the size of %s images, so it is taken from their boxes", count)
        if self._counts["outside"]:
            count = f"{self._counts['outside']:,}"
            _log.warning("Warning: %s images have boxes far outside them; are width and height swapped?", count)
        if self._counts["unnamed"]:
            _log.warning("Labels are kept as numbers. For names, import with --labels DIR (and --overwrite)")
        failed = [Failure(entry.id, reason + self._consolation(entry.id)) for entry, reason in failures]
        return ImportReport(self._counts["imported"], self._counts["stored"], self._counts["repeated"], failed)

    def _take(self, entry: Entry, row: Row, writer: StoreWriter) -> str | None:
        """Store a row, or say what is wrong with it."""
        if isinstance(row.outcome, str):
            return row.outcome
        is_stored = entry.id in self._store and entry.id not in self._lost
        if entry.id in self._checksums or is_stored:
            checksum = checksum_of(encode_regions(row.outcome))
            if checksum == (self._checksums.get(entry.id) or self._store.checksums(entry.id)[0]):
                self._counts["repeated" if entry.id in self._checksums else "stored"] += 1
                self._checksums[entry.id] = checksum
                return None
            if entry.id in self._checksums or not self._has_changed(entry):
                return "its values differ from those that came before"
        self._checksums[entry.id] = writer.add(entry, row.outcome)
        self._counts["imported"] += 1
        self._counts["guessed"] += row.size_is_guessed
        corner = row.outcome.boxes[:, 2:].max(axis=0)
        self._counts["outside"] += bool(corner[0] > 1.1 * row.outcome.width or corner[1] > 1.1 * row.outcome.height)
        self._counts["unnamed"] += row.outcome.object_ids is not None and not self._store.labels.objects
        return None

    def _has_changed(self, entry: Entry) -> bool:
        old = self._store.entry(entry.id)
        return old.source == entry.source and old[:4] != entry[:4]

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


def _fitted(regions: Regions | str, store: Store) -> Regions | str:
    """The regions with a scene graph if they have labels, or else why they cannot go in this store."""
    if isinstance(regions, str):
        return regions
    width, dtype = regions.features.shape[1], regions.features.dtype.name
    if (width, dtype) != (store.feature_width, store.manifest["dtype"]):
        return f"its features are {width} wide in {dtype}, not {store.feature_width} in {store.manifest['dtype']}"
    for ids, names in zip((regions.object_ids, regions.attribute_ids), store.labels, strict=True):
        if ids is not None and names and ids.max() >= len(names):
            return f"it has the label {ids.max()}, but there are only {len(names):,} names"
    if regions.object_ids is None or regions.scene_graph:
        return regions
    named = dataclasses.replace(regions, labels=store.labels)
    return dataclasses.replace(named, scene_graph=geometric_scene_graph(named, VISUAL_GENOME.graph_confidence))
