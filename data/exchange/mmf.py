"""mmf's LMDB and ViLBERT's: a pickled dict for each image, and a pickled list of their keys."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import lmdb.verify
import numpy as np

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.naming import UnfitIdError, numbers_or_stems, stems
from regionfeat.data.exchange.pickles import dump_portably, load_plain
from regionfeat.data.exchange.probabilities import VISUAL_GENOME_CLASSES, Classifier, best_objects
from regionfeat.data.exchange.raw_arrays import decode_matrix, decode_shaped
from regionfeat.data.exchange.reading import HEIGHTS, WIDTHS, Row, attempt, first_of
from regionfeat.data.exchange.writing import ExportPart, OneFileWriter, Want
from regionfeat.data.io.files import NewFiles
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shards import open_lmdb, put_all, writing_lmdb

_KEYS = b"keys"
_PER_TRANSACTION = 100  # images: LMDB holds a transaction's writes in memory, and what was read stays mapped


class MmfWriter(OneFileWriter):
    file_name = "features.lmdb"
    patterns = (file_name,)
    one_worker = True
    probabilities: Want = "if asked"

    def names(self, image_ids: Sequence[str]) -> list[str]:
        names = stems(image_ids)
        taken = set(names)
        for name in names:  # mmf first looks for the number after the last underscore.
            number = name.rpartition("_")[2]
            first_tried = str(int(number)) if number.isdecimal() else name
            if name.encode() == _KEYS or (first_tried != name and first_tried in taken):
                raise UnfitIdError(f"mmf would find another record when asked for {name}")
        return names

    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        _write(draft, [])

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        named = zip(part.names, records, strict=True)
        pairs = (
            (name.encode(), dump_portably(self.record(name, regions, part.classifier), protocol=3))
            for name, regions in named
        )
        while batch := list(itertools.islice(pairs, _PER_TRANSACTION)):
            _write(self.draft(files.folder), batch)

    def finish(self, draft: Path, names: list[str], files: NewFiles) -> None:
        _write(draft, [(_KEYS, dump_portably([name.encode() for name in names], protocol=3))])

    def record(self, name: str, regions: Regions, classifier: Classifier | None) -> dict[str, Any]:
        return {
            "feature_path": name,
            "image_height": regions.height,
            "image_width": regions.width,
            "objects": None if regions.object_ids is None else regions.object_ids.astype(np.int64),
            "cls_prob": classifier.probabilities(regions.features)[:, 1:] if classifier else None,
            "bbox": regions.boxes,
            **_shared_fields(regions),
        }


class VilbertWriter(MmfWriter):
    layouts = ("vilbert",)
    probabilities = "if known"  # Its loader for fine-tuning does without them.

    def names(self, image_ids: Sequence[str]) -> list[str]:
        if _KEYS.decode() in (names := numbers_or_stems(image_ids)):
            raise UnfitIdError("ViLBERT would find its list of keys when asked for the image keys")
        return names

    def record(self, name: str, regions: Regions, classifier: Classifier | None) -> dict[str, Any]:
        return {
            "image_id": name,
            "image_h": regions.height,
            "image_w": regions.width,
            "cls_prob": classifier.probabilities(regions.features) if classifier else None,
            "boxes": regions.boxes,
            **_shared_fields(regions),
        }


def _write(folder: Path, pairs: list[tuple[bytes, bytes]]) -> None:
    with writing_lmdb(folder), open_lmdb(folder) as environment:
        # A reopened database's map is just full, and a failed transaction costs as much as one that succeeds.
        environment.set_mapsize(environment.info()["map_size"] + 2 * sum(len(value) for _, value in pairs))
        put_all(environment, pairs)


def _shared_fields(regions: Regions) -> dict[str, Any]:
    columns = {name: getattr(regions, name) for name in OPTIONAL_COLUMNS}
    return {"features": as_float32(regions.features), "num_boxes": len(regions), **columns}


def data_file(path: Path) -> Path:
    """The file itself or, for an LMDB that is a folder, the one that holds its data."""
    return path / "data.mdb" if path.is_dir() else path


def read(path: Path) -> Iterator[Row]:
    _require_sound(path)
    with _reading(path) as transaction:
        listed = transaction.get(_KEYS)
    if listed is None:
        raise RegionfeatError("it has no list of keys, so it is not in mmf's or ViLBERT's layout")
    keys = [key if isinstance(key, bytes) else key.encode() for key in load_plain(bytes(listed))]
    for start in range(0, len(keys), _PER_TRANSACTION):
        with _reading(path) as transaction:
            for key in keys[start : start + _PER_TRANSACTION]:
                name = key.decode(errors="replace")
                yield attempt(f"key {name}", name, partial(_fields, transaction.get(key)))


def _require_sound(path: Path) -> None:
    """LMDB would kill the process on reading a file that is cut short or whose tree is damaged."""
    problems = lmdb.verify.verify(str(path), subdir=path.is_dir())
    if not problems:
        with _opened(path) as environment:
            size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        problems = ["its end is missing"] if data_file(path).stat().st_size < size else []
    if problems:
        raise RegionfeatError(f"it is cut short or damaged ({problems[0]}); download it again")


def _opened(path: Path) -> lmdb.Environment:
    return lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False)


@contextmanager
def _reading(path: Path) -> Iterator[lmdb.Transaction]:
    with _opened(path) as environment, environment.begin() as transaction:
        yield transaction


def _fields(value: Any) -> dict[str, Any]:
    if value is None:
        raise KeyError("record")
    return record_fields(load_plain(value))


def record_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Of the dict that mmf or ViLBERT keeps for an image, in an LMDB or a .npy file."""
    features, boxes = first_of(record, "features", "image_feat"), first_of(record, "bbox", "boxes", "image_bboxes")
    if features is None or boxes is None:
        raise KeyError("features" if features is None else "boxes")
    chances: Any = record.get("cls_prob")
    if isinstance(features, str | bytes):  # The first ViLBERT pickled a TSV's rows as they were.
        count = int(record["num_boxes"])
        features, boxes = decode_matrix(features, "features", count), decode_shaped(boxes, "boxes", count, 4)
        chances = decode_shaped(chances, "cls_prob", count, VISUAL_GENOME_CLASSES) if chances else None
    elif np.ndim(features) == 1:  # which ViLBERT's loader allows
        boxes = np.reshape(boxes, (-1, 4))
        features = np.reshape(features, (len(boxes), -1))
    fields = {name: record.get(name) for name in OPTIONAL_COLUMNS}
    if not OPTIONAL_COLUMNS.keys() <= record.keys():  # Our own have them all.
        has_background = np.shape(chances)[1:] == (VISUAL_GENOME_CLASSES,)
        fields |= best_objects(chances, has_background)
        if record.get("objects") is not None and not has_background:  # or `objects` counts it too
            fields["object_ids"] = record["objects"]
    sizes = {"width": first_of(record, *WIDTHS), "height": first_of(record, *HEIGHTS)}
    return {**fields, "features": features, "boxes": boxes, **sizes}
