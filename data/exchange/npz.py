"""One file an image: our own plain layout, openvqa's two, and ImageCaptioning.pytorch's three folders."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regionfeat.data.exchange import uniter
from regionfeat.data.exchange.naming import stems, trailing_numbers
from regionfeat.data.exchange.npy import npy_bytes, read_array, write_npz
from regionfeat.data.exchange.reading import HEIGHTS, WIDTHS, Row, attempt, first_of
from regionfeat.data.exchange.writing import ExportPart, Writer, optional_arrays
from regionfeat.data.io.files import NewFiles
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32

_LARGEST_ARRAY = 1 << 28
# bottom-up-attention.pytorch's names.
_SYNONYMS = {
    "object_ids": "objects_id",
    "object_scores": "objects_conf",
    "attribute_ids": "attrs_id",
    "attribute_scores": "attrs_conf",
}


class NpzWriter(Writer):
    layouts = ("plain", "openvqa", "openvqa-gqa", "captioning")
    patterns = ()  # Any would match a user's own files too, so these are known by their receipts alone.

    def names(self, image_ids: Sequence[str]) -> list[str]:
        if self.layout == "captioning":
            return trailing_numbers(image_ids)
        if self.layout == "openvqa":  # Its loader takes the number after the last underscore for the id.
            pairs = zip(stems(image_ids), trailing_numbers(image_ids), strict=True)
            return [stem if re.fullmatch(r"(.*_)?[0-9]+", stem) else number for stem, number in pairs]
        return stems(image_ids)

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        for name, regions in zip(part.names, records, strict=True):
            for file_name, content in self._files(name, regions).items():
                if isinstance(content, dict):
                    write_npz(files.create(file_name), content | optional_arrays(regions))
                else:
                    files.create(file_name).write_bytes(npy_bytes(content))

    def _files(self, name: str, regions: Regions) -> dict[str, Any]:
        boxes, sizes = regions.boxes, {"width": regions.width, "height": regions.height}
        if self.layout == "plain":
            return {f"{name}.npz": {"id": regions.id, "features": regions.features, "boxes": boxes, **sizes}}
        features = as_float32(regions.features)
        if self.layout == "openvqa":
            sizes = {"image_w": regions.width, "image_h": regions.height, "num_bbox": len(regions)}
            return {f"{name}.jpg.npz": {"x": features.T, "bbox": boxes, **sizes}}
        if self.layout == "openvqa-gqa":
            return {f"{name}.npz": {"x": features, "bbox": boxes, **sizes}}
        return {
            f"features_att/{name}.npz": {"feat": features, **sizes},
            f"features_fc/{name}.npy": features.mean(axis=0),
            f"features_box/{name}.npy": boxes,
        }


def read(path: Path) -> Iterator[Row]:
    record: dict[str, Any] = {}
    row = attempt("", re.sub(r"(?i)(\.jpg)?\.npz$", "", path.name), partial(_fields, path, record))
    yield row._replace(id=str(record["id"])) if "id" in record and isinstance(row.outcome, Regions) else row


def _fields(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Leaves the file's contents in `record`."""
    is_small = path.stat().st_size <= _LARGEST_ARRAY  # zipfile is twice as quick in memory
    with zipfile.ZipFile(io.BytesIO(path.read_bytes()) if is_small else path) as archive:
        record |= {member.filename.removesuffix(".npy"): _array(archive, member) for member in archive.infolist()}
    record |= {**record.get("info", {}), **record}
    if "norm_bb" in record:
        record |= uniter.fields(record)
    features, boxes = first_of(record, "features", "x", "feat", "z"), first_of(record, "boxes", "bbox")
    if features is None:
        raise KeyError("features, x, feat or z")
    if boxes is None:
        beside = path.absolute().parent.with_name(f"{path.absolute().parent.name.removesuffix('_att')}_box")
        if not (beside / f"{path.stem}.npy").exists():
            raise KeyError(f"boxes, and there is no {beside.name}/{path.stem}.npy")
        boxes = np.load(beside / f"{path.stem}.npy")
    # openvqa's files for VQA are (D, N), which only their names tell where D is N.
    if "x" in record and features.shape[-1] == len(boxes):
        features = features.T if len(features) != len(boxes) or path.name.endswith(".jpg.npz") else features
    return {
        "features": features,
        "boxes": boxes,
        "width": first_of(record, *WIDTHS),
        "height": first_of(record, *HEIGHTS),
        **{name: first_of(record, name, _SYNONYMS.get(name, name)) for name in OPTIONAL_COLUMNS},
    }


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.file_size > _LARGEST_ARRAY:
        raise ValueError(f"its {member.filename} is over the limit of {_LARGEST_ARRAY >> 20} MB")
    return read_array(archive.read(member))
