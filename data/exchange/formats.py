"""The formats by name, and recognising the files that can be imported."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange import hdf5, mmf, npz, parquet, scene_graphs, tsv, webdataset
from regionfeat.data.exchange.origin import Origin
from regionfeat.data.exchange.reading import Row
from regionfeat.data.exchange.writing import Writer
from regionfeat.data.folders import EXPORT, kind_name

WRITERS: dict[str, type[Writer]] = {
    "parquet": parquet.ParquetWriter,
    "webdataset": webdataset.WebDatasetWriter,
    "tsv": tsv.TsvWriter,
    "lxmert-tsv": tsv.LxmertWriter,
    "hdf5": hdf5.Hdf5Writer,
    "npz": npz.NpzWriter,
    "mmf-lmdb": mmf.MmfWriter,
    "scene-graphs": scene_graphs.SceneGraphWriter,
}

Reader = Callable[[Path], Iterator[Row]]

_READERS: dict[str, Reader] = {
    ".tsv": tsv.read,
    ".h5": hdf5.read,
    ".hdf5": hdf5.read,
    ".npz": npz.read,
    ".parquet": parquet.read,
    ".lmdb": mmf.read,
    ".mdb": mmf.read,
}
_PART_NUMBER = re.compile(r"\.\d+$")  # as in train.tsv.0, from a run on several GPUs
_ARCHIVES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".7z")


class FeatureFile(NamedTuple):
    path: Path
    reader: Reader

    def rows(self) -> Iterator[Row]:
        """If the file cannot be read any further, the last row says why."""
        try:
            yield from self.reader(self.path)
        except Exception as error:  # Each library reports a damaged file in its own way.
            yield Row("", None, str(error) or type(error).__name__)

    def name(self) -> str:
        """What the features are called, unless the user or an export says."""
        return self.path.parent.name if self.reader is npz.read else _PART_NUMBER.sub("", self.path.name)


def find_feature_files(given: Path) -> list[FeatureFile]:
    """The file itself, or those in a folder and below it, in order."""
    if not given.exists():
        raise RegionfeatError(f"{given} does not exist")
    found = list(_walk(Path(os.path.abspath(given))))
    if found:
        return found
    if given.is_file() and given.suffix.lower() not in (*_ARCHIVES, ".tar", ".json", ".pkl", ".npy"):
        return [FeatureFile(Path(os.path.abspath(given)), tsv.read)]
    cure = "unpack it first" if given.suffix.lower() in _ARCHIVES else f"import reads {', '.join(_READERS)}"
    raise RegionfeatError(f"{given} holds no feature files; {cure}")


def read_origins(files: list[FeatureFile]) -> list[Origin]:
    """What the files say of where they came from, if `export` wrote them."""
    parents = {file.path.parent for file in files}
    folders = parents | {folder.parent for folder in parents if folder.name == "features_att"}
    manifests = {folder: EXPORT.read_manifest(folder) for folder in folders if kind_name(folder) == EXPORT.name}
    for folder, manifest in manifests.items():
        if not manifest["complete"]:
            raise RegionfeatError(f"{folder} is not finished; run the same `regionfeat export` again")
    carried = {parquet.read_origin(file.path) for file in files if file.reader is parquet.read}
    return sorted({*filter(None, carried), *(Origin.from_json(manifest["origin"]) for manifest in manifests.values())})


def _walk(path: Path) -> Iterator[FeatureFile]:
    if not path.is_dir():
        if reader := _READERS.get(os.path.splitext(_PART_NUMBER.sub("", path.name))[1].lower()):
            yield FeatureFile(path, reader)
    elif (path / "data.mdb").exists():
        yield FeatureFile(path, mmf.read)
    elif (kind := kind_name(path)) not in (None, EXPORT.name):
        raise RegionfeatError(f"{path} is already a regionfeat {kind}; name the feature files themselves")
    elif path.resolve() not in (parent.resolve() for parent in path.parents):  # or it is a loop of links
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not (child.is_dir() and kind_name(child) not in (None, EXPORT.name)):
                yield from _walk(child)
