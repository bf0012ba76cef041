"""The rules that stores, datasets and runs share: a versioned manifest, one job at a time, no silent overwriting."""

import fcntl
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from regionfeat.data.errors import BusyError, DamagedError, RegionfeatError, StorageError
from regionfeat.data.io.files import (
    TEMPORARY_SUFFIX,
    create_file,
    digest,
    read_json,
    remove,
    temporary_name,
    write_json,
)
from regionfeat.data.io.locations import is_remote
from regionfeat.data.manifests import schemas
from regionfeat.data.manifests.lease import LEASE_PREFIX, leased, require_unleased
from regionfeat.data.manifests.migrations import upgrade_manifest
from regionfeat.data.manifests.run_files import BEST, CURVES, LAST, METRICS, PHOTOS, REPORT, TRAINED_WEIGHTS, VOCABULARY
from regionfeat.data.manifests.staging import begin_replacing, finish_replacing, is_being_replaced, sweep

MANIFEST = "manifest.json"
DAMAGED = "damaged.json"
PENDING = "pending.parquet"
RECEIPTS = ".parts"
IMAGE_IDS = "image_ids.jsonl"

_LOCK = ".lock"
_FORMAT_PREFIX = "regionfeat-"
_REPAIR = "run `regionfeat verify --repair` on the store"

Schema = TypeVar("Schema", bound=schemas.Manifest)


@dataclass(frozen=True)
class Kind(Generic[Schema]):
    """One kind of folder. `contents` are patterns of all that overwriting deletes, so a user's own files survive."""

    name: str
    schema: type[Schema]
    made_by: str
    contents: tuple[str, ...]
    version: int = 2
    manifest: str = MANIFEST
    cure: str = "restore it from a copy"  # for a damaged manifest

    def read_manifest(self, folder: Path) -> Schema:
        found = kind_name(folder)
        if found is None:
            require_no_lost_manifest(folder)
        if found != self.name:
            what = f"is {_a(found)}, not" if found else "is not" if folder.exists() else "does not exist, so it is not"
            use = ". A relation run is for `extract --relations`" if found == RELATION_RUN.name else ""
            raise RegionfeatError(f"{folder} {what} {_a(self.name)}; `regionfeat {self.made_by}` makes one{use}")
        if is_being_replaced(folder):
            raise RegionfeatError(
                f"{folder} is being replaced. If that job was stopped, run it again with no --overwrite"
            )
        fields = read_json(path := folder / self.manifest)
        if isinstance(version := fields.get("version"), int) and version > self.version:
            raise RegionfeatError(f"{folder} has format version {version}; upgrade regionfeat to open it")
        if ("checksum" in fields or version == self.version) and fields.pop("checksum", None) != digest(fields):
            raise DamagedError(path, "fails its checksum", self.cure)
        try:
            return msgspec.convert(upgrade_manifest(self.name, fields, folder), self.schema)
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise DamagedError(path, f"is damaged ({error})", self.cure) from error

    def read_complete(self, folder: Path) -> Schema:
        manifest = self.read_manifest(folder)
        if not manifest.complete:
            raise RegionfeatError(f"{folder} is not finished; run the same `regionfeat {self.made_by}` again")
        return manifest

    def create_manifest(self, folder: Path, manifest: Schema) -> Schema:
        """Of several workers that try at once, one succeeds, and all get its manifest."""
        folder.mkdir(parents=True, exist_ok=True)
        create_file(folder / self.manifest, json.dumps(self._with_checksum(manifest), indent=1).encode())
        return self.read_manifest(folder)

    def write_manifest(self, folder: Path, manifest: Schema) -> None:
        write_json(folder / self.manifest, self._with_checksum(manifest))

    def _with_checksum(self, manifest: Schema) -> dict[str, object]:
        fields = {"format": _FORMAT_PREFIX + self.name, "version": self.version, **msgspec.to_builtins(manifest)}
        return fields | {"checksum": digest(fields)}

    def update_manifest(self, folder: Path, manifest: Schema) -> None:
        """Writes only a change, so that a job with nothing to do leaves a folder in the format that it had."""
        if manifest != self.read_manifest(folder):
            self.write_manifest(folder, manifest)

    @contextmanager
    def claim(self, folder: Path) -> Iterator[Schema | None]:
        """Hold `folder` for writing. Yields the manifest that is already there, if any."""
        if not kind_name(folder) and folder.exists():
            if not folder.is_dir() or any(not _is_scratch(entry) for entry in folder.iterdir()):
                require_no_lost_manifest(folder)
                raise RegionfeatError(f"{folder} exists and is not {_a(self.name)}; choose a new or empty folder")
        elif folder.exists() and not is_being_replaced(folder):
            self.read_manifest(folder)
        created = not is_remote(folder) and not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            finish_replacing(folder)
            sweep(folder)
            try:
                yield self.read_manifest(folder) if kind_name(folder) else None
                sweep(folder)  # A job outlives a killed worker, and no later job may come.
            finally:
                if created and not kind_name(folder):  # refused before it began
                    shutil.rmtree(folder)

    def require_unclaimed(self, folder: Path) -> None:
        """For workers that write side by side, with no driver to hold the folder."""
        if is_remote(folder):
            require_unleased(folder)
        if kind_name(folder):
            self.read_manifest(folder)
            if not is_remote(folder):
                with _file_lock(folder, fcntl.LOCK_SH):
                    pass
        elif folder.exists() and not all(map(_is_scratch, folder.iterdir())) and not kind_name(folder):
            raise RegionfeatError(f"{folder} exists and is not {_a(self.name)}; choose a new or empty folder")

    def own_files(self, folder: Path) -> list[Path]:
        return [path for pattern in self.contents for path in folder.glob(pattern)]

    def clear(self, folder: Path) -> None:
        for path in self.own_files(folder):
            remove(path)

    def replace(self, folder: Path, replacement: Path, obsolete: Iterable[Path] = ()) -> None:
        """Put a `staged` folder's files in place of the old. Once begun, the next `claim` finishes it if need be."""
        begin_replacing(folder, replacement, [*obsolete, *self.own_files(folder)])
        finish_replacing(folder)


NUMBERED_PART = "part-[0-9][0-9][0-9][0-9]*[0-9]"
_TOKEN = "[0-9a-f]" * 16
SHARD_FILES, JOURNAL_FILES = f"shards/{_TOKEN}-*.lmdb", f"journal/{_TOKEN}*.parquet"
LABEL_FILES = f"labels/{_TOKEN}-*.terms"
# They name images, but are worth keeping when a store is only made again.
STORE_LEFTOVERS = (f"listings/{_TOKEN}.parquet", f"*.{_TOKEN}.damaged", f"journal/*.{_TOKEN}.damaged")

_DATASET_PARTS = (f"examples/{NUMBERED_PART}.parquet", f"images/{NUMBERED_PART}.parquet")

STORE = Kind(
    "store",
    schemas.StoreManifest,
    "extract",
    (SHARD_FILES, LABEL_FILES, JOURNAL_FILES, "index.parquet", PENDING, DAMAGED),
    cure=_REPAIR,
)
DATASET = Kind("dataset", schemas.DatasetManifest, "prepare", (*_DATASET_PARTS, "vectors.parquet"))
RUN = Kind(
    "run", schemas.RunManifest, "train", (LAST, BEST, METRICS, f"{CURVES}/events.out.tfevents.*", VOCABULARY, PHOTOS)
)
RELATION_RUN = Kind("relation-run", schemas.RelationRunManifest, "train-relations", (LAST, BEST, METRICS, VOCABULARY))
DETECTOR = Kind("detector", schemas.DetectorManifest, "train-detector", (REPORT, TRAINED_WEIGHTS, LAST, METRICS))
# Its manifest is hidden, because pyarrow and `datasets` take every other file in a folder for data.
EXPORT = Kind("export", schemas.ExportManifest, "export", (RECEIPTS, IMAGE_IDS), manifest=".regionfeat.json")


def locked(folder: Path) -> AbstractContextManager[None]:
    """Keep other jobs out of a folder, whatever it holds. One that is killed never blocks the next for long."""
    return leased(folder) if is_remote(folder) else _file_lock(folder, fcntl.LOCK_EX)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A place inside a claimed folder to build its replacement, so that a job that fails has deleted nothing."""
    (staging := folder / temporary_name()).mkdir()
    try:
        yield staging
    finally:
        if not is_being_replaced(folder):  # or the next job needs it, to finish
            remove(staging)


def kind_name(folder: Path) -> str | None:
    """The name of the kind that `folder` is, or None if it is none of ours."""
    path = next((folder / name for name in (EXPORT.manifest, MANIFEST) if (folder / name).is_file()), None)
    if path is None:
        return None
    try:
        manifest = read_json(path)
    except RegionfeatError as error:
        if isinstance(error, StorageError) or not _has_shards(folder):
            raise
        raise DamagedError(path, "is not valid JSON", _REPAIR) from error
    name = str(manifest.get("format")) if isinstance(manifest, dict) else ""
    return name.removeprefix(_FORMAT_PREFIX) if name.startswith(_FORMAT_PREFIX) else None


def require_no_lost_manifest(folder: Path) -> None:
    """For a folder of no known kind, which may be a store that has lost its manifest."""
    if _has_shards(folder):
        raise DamagedError(folder / MANIFEST, "is damaged" if (folder / MANIFEST).exists() else "is missing", _REPAIR)


def _has_shards(folder: Path) -> bool:
    return any(folder.glob(SHARD_FILES))


def _a(name: str) -> str:
    return f"an {name}" if name == EXPORT.name else f"a {name.replace('-', ' ')}"


def _is_scratch(path: Path) -> bool:
    return path.name == _LOCK or path.name.startswith(LEASE_PREFIX) or path.suffix == TEMPORARY_SUFFIX


@contextmanager
def _file_lock(folder: Path, mode: int) -> Iterator[None]:
    """The system drops it when its process dies."""
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(folder) from None
        yield
