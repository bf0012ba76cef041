"""The Meshed-Memory Transformer's HDF5: datasets named NUMBER_features, NUMBER_boxes and NUMBER_cls_prob."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regionfeat.data.errors import require_extra
from regionfeat.data.exchange.hdf5_datasets import filled_columns, present_columns, reserve
from regionfeat.data.exchange.naming import trailing_numbers
from regionfeat.data.exchange.probabilities import best_objects
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.exchange.writing import ExportPart, OneFileWriter
from regionfeat.data.io.files import NewFiles
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32
from regionfeat.data.store.reader import Store

_FEATURES = "_features"
_EXTRAS = np.dtype([("width", "<i4"), ("height", "<i4"), *OPTIONAL_COLUMNS.items()])  # one dataset, as each is slow


class M2Writer(OneFileWriter):
    layouts = ("m2",)
    file_name = "features.hdf5"
    patterns = (file_name,)
    probabilities = "needed"  # Asked to sort without them, its loader gives random features.

    def __init__(self, store: Store, layout: str | None, features: bool) -> None:
        super().__init__(store, layout, features)
        require_extra("hdf5", "h5py", "HDF5")

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return trailing_numbers(image_ids)

    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        import h5py

        widths = {"features": store.feature_width, "boxes": 4, "cls_prob": self.classes}
        with h5py.File(draft, "w", locking=False) as file:
            for name, count in zip(names, store.index["regions"].to_pylist(), strict=True):
                for key, width in widths.items():
                    reserve(file, f"{name}_{key}", (count, width), "<f4")
                reserve(file, f"{name}_extras", (count,), _EXTRAS)

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        import h5py

        assert part.classifier
        draft = self.draft(files.folder)
        with h5py.File(draft, locking=False) as layout, draft.open("r+b") as file:
            for name, regions in zip(part.names, records, strict=True):
                features, extras = as_float32(regions.features), np.empty(len(regions), _EXTRAS)
                for key, value in {"width": regions.width, "height": regions.height, **filled_columns(regions)}.items():
                    extras[key] = value
                arrays = {"features": features, "boxes": regions.boxes, "extras": extras}
                for key, array in (arrays | {"cls_prob": part.classifier.probabilities(features)}).items():
                    file.seek(h5py.h5d.open(layout.id, f"{name}_{key}".encode()).get_offset())
                    file.write(array.tobytes())
            file.flush()
            os.fsync(file)


def is_m2s(file: Any) -> bool:
    return any(name.endswith(_FEATURES) for name in file)


def read(file: Any) -> Iterator[Row]:
    for name in file:
        if name.endswith(_FEATURES):
            image_id = name.removesuffix(_FEATURES)
            yield attempt(name, image_id, partial(_fields, file, image_id))


def _fields(file: Any, image_id: str) -> dict[str, Any]:
    if f"{image_id}_boxes" not in file:
        raise KeyError(f"boxes, which would be in {image_id}_boxes")
    fields = {key: file[f"{image_id}_{key}"][()] for key in ("features", "boxes")}
    if f"{image_id}_extras" in file:
        extras = file[f"{image_id}_extras"][()]
        columns = present_columns({name: extras[name] for name in OPTIONAL_COLUMNS})
        return {**fields, "width": extras["width"][0], "height": extras["height"][0], **columns}
    probabilities = file[key][()] if (key := f"{image_id}_cls_prob") in file else None
    return {**fields, "width": None, "height": None, **best_objects(probabilities)}
