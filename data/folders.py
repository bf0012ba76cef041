"""The rules that stores, datasets and runs share: a versioned manifest, one job at a time, no silent overwriting."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.files import TEMPORARY_SUFFIX, digest, read_json, remove, write_json
from regionfeat.data.run import BEST, CURVES, LAST, METRICS, VOCABULARY

MANIFEST = "manifest.json"
DAMAGED = "damaged.json"
REPORT, TRAINED_WEIGHTS = "report.json", "model.safetensors"
RECEIPTS = ".parts"
IMAGE_IDS = "image_ids.jsonl"
_LOCK = ".lock"
_FORMAT_PREFIX = "regionfeat-"


class Kind(NamedTuple):
    """One kind of folder. `contents` is all that overwriting deletes, so a user's own files there survive."""

    name: str
    version: int
    made_by: str
    contents: tuple[str, ...]
    manifest: str = MANIFEST

    def read_manifest(self, folder: Path) -> dict[str, Any]:
        found = kind_name(folder)
        if found != self.name:
            what = f"is {_a(found)}, not" if found else "is not" if folder.exists() else "does not exist, so it is not"
            use = ". A relation run is for `extract --relations`" if found == RELATION_RUN.name else ""
            raise RegionfeatError(f"{folder} {what} {_a(self.name)}; `regionfeat {self.made_by}` makes one{use}")
        manifest: dict[str, Any] = read_json(folder / self.manifest)
        if isinstance(version := manifest.get("version"), int) and version > self.version:
            raise RegionfeatError(f"{folder} has format version {version}; upgrade regionfeat to open it")
        if self is STORE and manifest.pop("checksum", None) != digest(manifest):  # It holds the label names.
            raise DamagedError(folder / self.manifest, "fails its checksum")
        return manifest

    def write_manifest(self, folder: Path, fields: dict[str, Any]) -> None:
        manifest = {"format": _FORMAT_PREFIX + self.name, "version": self.version, **fields}
        write_json(folder / self.manifest, manifest | ({"checksum": digest(manifest)} if self is STORE else {}))

    @contextmanager
    def claim(self, folder: Path) -> Iterator[dict[str, Any] | None]:
        """Hold `folder` for writing. Yields the manifest that is already there, if any."""
        if not kind_name(folder) and folder.exists():
            if not folder.is_dir() or any(not _is_scratch(entry) for entry in folder.iterdir()):
                raise RegionfeatError(f"{folder} exists and is not {_a(self.name)}; choose a new or empty folder")
        elif folder.exists():
            self.read_manifest(folder)
        created = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _sweep(folder)
            try:
                yield self.read_manifest(folder) if kind_name(folder) else None
                _sweep(folder)  # A job outlives a killed worker, and no later job may come.
            finally:
                if created and not kind_name(folder):  # refused before it began
                    shutil.rmtree(folder)

    def clear(self, folder: Path) -> None:
        for name in self.contents:
            remove(folder / name)


STORE = Kind("store", 1, "extract", ("shards", "journal", "index.parquet", DAMAGED))
DATASET = Kind("dataset", 1, "prepare", ("examples", "images", "vectors.parquet"))
RUN = Kind("run", 1, "train", (LAST, BEST, METRICS, CURVES, VOCABULARY))
RELATION_RUN = Kind("relation-run", 1, "train-relations", (BEST, METRICS, VOCABULARY))
DETECTOR = Kind("detector", 1, "train-detector", (REPORT, TRAINED_WEIGHTS, LAST, METRICS))
# Its manifest is hidden, because pyarrow and `datasets` take every other file in a folder for data.
EXPORT = Kind("export", 1, "export", (RECEIPTS, IMAGE_IDS), ".regionfeat.json")


def kind_name(folder: Path) -> str | None:
    """The name of the kind that `folder` is, or None if it is none of ours."""
    path = next(filter(Path.is_file, (folder / EXPORT.manifest, folder / MANIFEST)), None)
    if path is None:
        return None
    manifest = read_json(path)
    name = str(manifest.get("format")) if isinstance(manifest, dict) else ""
    return name.removeprefix(_FORMAT_PREFIX) if name.startswith(_FORMAT_PREFIX) else None


def _a(name: str) -> str:
    return f"an {name}" if name == EXPORT.name else f"a {name.replace('-', ' ')}"


def _is_scratch(path: Path) -> bool:
    return path.name == _LOCK or path.suffix == TEMPORARY_SUFFIX


def _sweep(folder: Path) -> None:
    for leftover in list(folder.rglob(f"*{TEMPORARY_SUFFIX}")):
        remove(leftover)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed job never blocks the next."""
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RegionfeatError(f"another job is writing to {folder}; wait for it, or stop it") from None
        yield
