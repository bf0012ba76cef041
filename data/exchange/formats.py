"""The formats by name, and recognising the files that can be imported."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.exchange import hdf5, m2, mmf, npy, npz, oscar, parquet, scene_graphs, tsv, uniter, webdataset
from regionfeat.data.exchange.mmf import data_file
from regionfeat.data.exchange.reading import Row
from regionfeat.data.exchange.receipts import lost_files
from regionfeat.data.exchange.sizes import extent, in_pixels
from regionfeat.data.exchange.writing import Writer
from regionfeat.data.io.files import digest, read_json_lines
from regionfeat.data.manifests.folders import EXPORT, IMAGE_IDS, RECEIPTS, kind_name
from regionfeat.data.manifests.schemas import Origin
from regionfeat.data.regions import Regions

WRITERS: dict[str, type[Writer]] = {
    "parquet": parquet.ParquetWriter,
    "webdataset": webdataset.WebDatasetWriter,
    "tsv": tsv.TsvWriter,
    "lxmert-tsv": tsv.LxmertWriter,
    "oscar-tsv": oscar.OscarWriter,
    "hdf5": hdf5.Hdf5Writer,
    "npz": npz.NpzWriter,
    "mmf-lmdb": mmf.MmfWriter,
    "scene-graphs": scene_graphs.SceneGraphWriter,
}
_LAYOUT_WRITERS: dict[str, type[Writer]] = {
    "hdf5": m2.M2Writer,
    "npz": uniter.UniterWriter,
    "mmf-lmdb": mmf.VilbertWriter,
}

Reader = Callable[[Path], Iterator[Row]]

_READERS: dict[str, Reader] = {
    ".tsv": tsv.read,
    ".h5": hdf5.read,
    ".hdf5": hdf5.read,
    ".npz": npz.read,
    ".npy": npy.read,
    ".parquet": parquet.read,
    ".lmdb": mmf.read,
    ".mdb": mmf.read,
}
_PART_NUMBER = re.compile(r"\.\d+$")  # as in train.tsv.0, from a run on several GPUs
_EXPORTED_PART, _MOST_PARTS = re.compile(r"part-([0-9]{5})\.(tsv|parquet)"), 100_000
_ARCHIVES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".7z")


def writer_of(format: str, layout: str | None) -> type[Writer]:
    usual = WRITERS[format]
    by_layout = {name: writer for writer in (usual, _LAYOUT_WRITERS.get(format, usual)) for name in writer.layouts}
    if layout is not None and layout not in by_layout:
        choice = f"can be {', '.join(by_layout)}" if by_layout else "has one alone"
        raise SettingError(f"{layout!r} is no layout of {format}, whose --layout {choice}")
    return usual if layout is None else by_layout[layout]


class FeatureFile(NamedTuple):
    path: Path
    reader: Reader
    origin: Origin | None = None  # if `export` wrote it
    real_ids: Mapping[str, str] | None = None  # by the names that the export gave them

    def rows(self) -> Iterator[Row]:
        """If the file cannot be read any further, the last row says why."""
        try:
            if not data_file(self.path).stat().st_size:
                raise RegionfeatError("it is empty")
            for row in self.reader(self.path):
                yield self._as_exported(row, self.origin) if self.origin else _in_pixels(row)
        except Exception as error:  # Each library reports a damaged file in its own way.
            yield Row("", None, str(error) or type(error).__name__)

    def name(self) -> str:
        """What the features are called, unless the user or an export says."""
        return self.path.parent.name if self.reader in (npz.read, npy.read) else _PART_NUMBER.sub("", self.path.name)

    def _as_exported(self, row: Row, origin: Origin) -> Row:
        """With what the format had no place for."""
        image_id, regions = (self.real_ids or {}).get(row.id or "", row.id), row.outcome
        if isinstance(regions, Regions):
            guessed = origin.guessed_sizes and (regions.width, regions.height) == extent(regions.boxes)
            regions = dataclasses.replace(regions, id=image_id or regions.id, size_is_guessed=guessed)
        return row._replace(id=image_id, outcome=regions)


def _in_pixels(row: Row) -> Row:
    try:
        return row._replace(outcome=in_pixels(row.outcome)) if isinstance(row.outcome, Regions) else row
    except ValueError as error:
        return row._replace(outcome=str(error))


def find_feature_files(given: Path) -> list[FeatureFile]:
    """The file itself, or those in a folder and below it, in order."""
    if not given.exists():
        raise RegionfeatError(f"{given} does not exist")
    root = Path(os.path.abspath(given))
    # Bare arrays are read only so that they are refused for what they lack.
    found = list(dict.fromkeys(_walk(root))) or [FeatureFile(path, npy.read) for path in sorted(root.rglob("*.npy"))]
    if found:
        exports = {folder: _export_in(folder) for folder in {file.path.parent for file in found}}
        return [FeatureFile(*file[:2], *(exports[file.path.parent] or _carried_by(file))) for file in found]
    if given.is_file() and given.suffix.lower() not in (*_ARCHIVES, ".tar", ".json", ".pkl"):
        return [FeatureFile(root, tsv.read)]
    cure = "unpack it first" if given.suffix.lower() in _ARCHIVES else f"import reads {', '.join(_READERS)}"
    raise RegionfeatError(f"{given} holds no feature files; {cure}")


def export_gaps(files: Sequence[FeatureFile], given: Sequence[Path]) -> dict[str, str | None]:
    """What each export that the files are of lacks, or None, under a key that its whole copy has too."""
    named, by_folder = set(map(os.path.abspath, given)), defaultdict(list)
    for file in files:
        by_folder[_export_folder(file.path.parent)].append(file)
    gaps: dict[str, str | None] = {}
    for folder, (file, *others) in by_folder.items():
        origin, key = file.origin, str(folder)
        if origin:
            reasons = (f"the export {folder.name} was made when {reason}" for reason in origin.partial)
            gaps[key] = "; ".join(reasons) or None
        if kind_name(folder) == EXPORT.name:
            key = digest(EXPORT.read_manifest(folder).settings)
        lost = lost_files(folder, origin.parts) if origin else []
        is_meant_alone = not others and str(file.path) in named
        if not (lost or is_meant_alone or (folder / RECEIPTS).exists()):
            lost = _missing_numbers(folder, origin.parts if origin else 0)
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        gaps[key] = f"the export {folder.name} lacks {lost[0]}{more}" if lost else gaps.get(key)
    return gaps


def _missing_numbers(folder: Path, parts: int) -> list[str]:
    """Of a copy with no receipts. Each Parquet file says how many `parts` there were."""
    numbers = {int(match[1]) for path in folder.iterdir() if (match := _EXPORTED_PART.fullmatch(path.name))}
    expected = range(min(max(parts, max(numbers) + 1), _MOST_PARTS)) if numbers else ()
    return [f"part {number}" for number in expected if number not in numbers]


def _export_folder(parent: Path) -> Path:
    return parent.parent if parent.name == "features_att" else parent


def _export_in(folder: Path) -> tuple[Origin, dict[str, str] | None] | None:
    folder = _export_folder(folder)
    if kind_name(folder) != EXPORT.name:
        return None
    manifest, real_ids = EXPORT.read_complete(folder), None
    if manifest.settings.layout == "plain":  # which holds the ids itself
        return manifest.origin, None
    if manifest.settings.renumber:
        real_ids = {str(line["number"]): line["id"] for line in read_json_lines(folder / IMAGE_IDS)}
    return manifest.origin, real_ids


def _carried_by(file: FeatureFile) -> tuple[Origin | None, None]:
    return parquet.read_origin(file.path) if file.reader is parquet.read else None, None


def _walk(path: Path) -> Iterator[FeatureFile]:
    if not path.is_dir():
        if reader := _READERS.get(os.path.splitext(_PART_NUMBER.sub("", path.name))[1].lower()):
            yield FeatureFile(npy.feature_file(oscar.feature_file(path)), reader)
    elif data_file(path).exists():
        yield FeatureFile(path, mmf.read)
    elif (kind := kind_name(path)) not in (None, EXPORT.name):
        raise RegionfeatError(f"{path} is already a regionfeat {kind}; name the feature files themselves")
    elif path.resolve() not in (parent.resolve() for parent in path.parents):  # or it is a loop of links
        children = [child for child in sorted(path.iterdir()) if not child.name.startswith(".")]
        if not npy.hold_records([child for child in children if child.suffix == ".npy"]):
            children = [child for child in children if child.suffix != ".npy"]
        for child in children:
            if not (child.is_dir() and kind_name(child) not in (None, EXPORT.name)):
                yield from _walk(child)
