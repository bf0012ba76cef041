"""HDF5: bottom-up-attention-vqa's fixed layout, ban-vqa's adaptive one, and (to read) GQA's."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regionfeat.data.errors import RegionfeatError, require_extra
from regionfeat.data.exchange import m2
from regionfeat.data.exchange.hdf5_datasets import filled_columns, present_columns, reserve
from regionfeat.data.exchange.naming import trailing_numbers
from regionfeat.data.exchange.pickles import dump_portably, load_plain
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.exchange.sizes import corners_and_sides
from regionfeat.data.exchange.writing import ExportPart, OneFileWriter
from regionfeat.data.io.files import NewFiles, read_json
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32
from regionfeat.data.store.reader import Store

_INDEX_SUFFIX = "_imgid2idx.pkl"
_GQA_INDEX = "gqa_objects_info.json"
_SIZES = "image_sizes"  # width and height, which the published files give only through `spatial_features`
_KNOWN = (
    "image_features",
    "image_bb",
    "spatial_features",
    "pos_boxes",
    "features",
    "bboxes",
    _SIZES,
    *OPTIONAL_COLUMNS,
)

_log = logging.getLogger(__name__)


class Hdf5Writer(OneFileWriter):
    layouts = ("fixed", "adaptive")
    file_name = "features.hdf5"
    patterns = (file_name, f"features{_INDEX_SUFFIX}")

    def __init__(self, store: Store, layout: str | None, features: bool) -> None:
        super().__init__(store, layout, features)
        require_extra("hdf5", "h5py", "HDF5")
        counts = store.index["regions"].to_numpy()
        if counts.min() != counts.max():
            ragged = f"the images have from {counts.min()} to {counts.max()} regions"
            if layout == "fixed":
                raise RegionfeatError(f"{ragged}, which the fixed layout cannot hold; use --layout adaptive")
            self.layout = "adaptive"
            if layout is None:
                _log.info("The layout is the adaptive one, since %s", ragged)

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return trailing_numbers(image_ids)

    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        import h5py

        counts = store.index["regions"].to_numpy()
        rows = (len(counts), counts[0]) if self.layout == "fixed" else (counts.sum(),)
        datasets: dict[str, tuple[tuple[int, ...], Any]] = {
            "image_features": ((*rows, store.feature_width), "<f4"),
            "image_bb": ((*rows, 4), "<f4"),
            "spatial_features": ((*rows, 6), "<f4"),
            _SIZES: ((len(counts), 2), "<i4"),
            **{name: (rows, dtype) for name, dtype in OPTIONAL_COLUMNS.items()},
        }
        with h5py.File(draft, "w", locking=False) as file:
            if self.layout == "adaptive":
                file["pos_boxes"] = np.stack([counts.cumsum() - counts, counts.cumsum()], axis=1).astype("<i4")
            for name, (shape, dtype) in datasets.items():
                reserve(file, name, shape, dtype)

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        import h5py

        draft = self.draft(files.folder)
        with h5py.File(draft, locking=False) as layout:
            starts = {name: dataset.id.get_offset() for name, dataset in layout.items()}
        first_region = part.first_region
        with draft.open("r+b") as file:
            for row, regions in enumerate(records, start=part.first_row):
                for name, array in _arrays(regions).items():
                    file.seek(starts[name] + (row if name == _SIZES else first_region) * array[:1].nbytes)
                    file.write(array.data)
                first_region += len(regions)
            file.flush()
            os.fsync(file)

    def finish(self, draft: Path, names: list[str], files: NewFiles) -> None:
        # Protocol 0, because bottom-up-attention-vqa opens it as text, in Python 2.
        index = dump_portably({int(name): row for row, name in enumerate(names)}, protocol=0)
        files.create(f"features{_INDEX_SUFFIX}").write_bytes(index)


def _arrays(regions: Regions) -> dict[str, Any]:
    return {
        "image_features": as_float32(regions.features),
        "image_bb": regions.boxes,
        "spatial_features": corners_and_sides(regions),
        _SIZES: np.array([[regions.width, regions.height]], "<i4"),
        **filled_columns(regions),
    }


def read(path: Path) -> Iterator[Row]:
    require_extra("hdf5", "h5py", "HDF5")
    import h5py

    with h5py.File(path, locking=False) as file:
        datasets = {name: file[name] for name in _KNOWN if name in file}
        if "image_features" in datasets:
            for image_id, row in _index(path):
                yield attempt(f"row {row}", image_id, partial(_fields, datasets, row))
        elif "features" in datasets and "bboxes" in datasets:
            for image_id, row, facts in _gqa_index(path):
                yield attempt(f"row {row}", image_id, partial(_gqa_fields, datasets, row, facts))
        elif m2.is_m2s(file):
            yield from m2.read(file)
        else:
            raise RegionfeatError("it has no image_features, nor GQA's features and bboxes, nor M2's NUMBER_features")


def _index(path: Path) -> list[tuple[str, int]]:
    beside = path.with_name(path.stem + _INDEX_SUFFIX)
    if not beside.exists():
        raise RegionfeatError(f"its image ids are in {beside.name}, which must lie beside it")
    try:
        pairs = [(str(image_id), int(row)) for image_id, row in load_plain(beside.read_bytes()).items()]
    except Exception as error:
        raise RegionfeatError(f"{beside.name} is not a pickled dict from image id to row: {error}") from error
    return sorted(pairs, key=lambda pair: pair[1])


def _fields(datasets: dict[str, Any], row: int) -> dict[str, Any]:
    rows = slice(*datasets["pos_boxes"][row]) if "pos_boxes" in datasets else row
    boxes = datasets["image_bb"][rows]
    fields = {"features": datasets["image_features"][rows], "boxes": boxes, "width": None, "height": None}
    if _SIZES in datasets:
        fields["width"], fields["height"] = datasets[_SIZES][row]
    elif "spatial_features" in datasets and (shares := datasets["spatial_features"][rows][:, 2:4]).any():
        fields["width"], fields["height"] = np.rint(boxes[:, 2:].max(axis=0) / shares.max(axis=0))
    elif not boxes.any():
        raise ValueError("it was never filled in")
    return fields | present_columns({name: datasets[name][rows] for name in OPTIONAL_COLUMNS if name in datasets})


def _gqa_index(path: Path) -> list[tuple[str, int, dict[str, Any]]]:
    """One index serves all of the numbered files, or the merged one."""
    beside = next(filter(Path.exists, map(path.with_name, (f"{path.stem}_merged_info.json", _GQA_INDEX))), None)
    if beside is None:
        raise RegionfeatError(f"its image ids are in {_GQA_INDEX}, which must lie beside it")
    number = re.search(r"_(\d+)$", path.stem)
    try:
        entries = [
            (image_id, int(facts["idx" if number else "index"]), facts)
            for image_id, facts in read_json(beside).items()
            if not number or facts["file"] == int(number[1])
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise RegionfeatError(f"{beside.name} lacks {'file and idx' if number else 'index'} for an image") from error
    return sorted(entries, key=lambda entry: entry[1])


def _gqa_fields(datasets: dict[str, Any], row: int, facts: dict[str, Any]) -> dict[str, Any]:
    real = np.s_[row, : facts["objectsNum"]]  # The rest is padding.
    sizes = {name: facts[name] for name in ("width", "height")}
    return {"features": datasets["features"][real], "boxes": datasets["bboxes"][real], **sizes}
