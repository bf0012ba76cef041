"""The rules that stores, datasets and runs share: a versioned manifest, one job at a time, no silent overwriting."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import TEMPORARY_SUFFIX, digest, publish, read_json, remove, temporary_path, write_json
from regionfeat.data.manifests import schemas
from regionfeat.data.manifests.migrations import upgrade_manifest
from regionfeat.data.manifests.run_files import BEST, CURVES, LAST, METRICS, PHOTOS, REPORT, TRAINED_WEIGHTS, VOCABULARY

MANIFEST = "manifest.json"
DAMAGED = "damaged.json"
PENDING = "pending.parquet"
RECEIPTS = ".parts"
IMAGE_IDS = "image_ids.jsonl"
_LOCK = ".lock"
_REPLACEMENT, _OBSOLETE = ".replacement", ".obsolete.json"
_FORMAT_PREFIX = "regionfeat-"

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

    def read_manifest(self, folder: Path) -> Schema:
        found = kind_name(folder)
        if found != self.name:
            what = f"is {_a(found)}, not" if found else "is not" if folder.exists() else "does not exist, so it is not"
            use = ". A relation run is for `extract --relations`" if found == RELATION_RUN.name else ""
            raise RegionfeatError(f"{folder} {what} {_a(self.name)}; `regionfeat {self.made_by}` makes one{use}")
        if (folder / _REPLACEMENT).exists():
            raise RegionfeatError(
                f"{folder} is being replaced. If that job was stopped, run it again with no --overwrite"
            )
        fields = read_json(path := folder / self.manifest)
        if isinstance(version := fields.get("version"), int) and version > self.version:
            raise RegionfeatError(f"{folder} has format version {version}; upgrade regionfeat to open it")
        if ("checksum" in fields or version == self.version) and fields.pop("checksum", None) != digest(fields):
            raise DamagedError(path, "fails its checksum")
        try:
            return msgspec.convert(upgrade_manifest(self.name, fields, folder), self.schema)
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise DamagedError(path, f"is damaged ({error})") from error

    def read_complete(self, folder: Path) -> Schema:
        manifest = self.read_manifest(folder)
        if not manifest.complete:
            raise RegionfeatError(f"{folder} is not finished; run the same `regionfeat {self.made_by}` again")
        return manifest

    def write_manifest(self, folder: Path, manifest: Schema) -> None:
        fields = {"format": _FORMAT_PREFIX + self.name, "version": self.version, **msgspec.to_builtins(manifest)}
        write_json(folder / self.manifest, fields | {"checksum": digest(fields)})

    def update_manifest(self, folder: Path, manifest: Schema) -> None:
        """Writes only a change, so that a job with nothing to do leaves a folder in the format that it had."""
        if manifest != self.read_manifest(folder):
            self.write_manifest(folder, manifest)

    @contextmanager
    def claim(self, folder: Path) -> Iterator[Schema | None]:
        """Hold `folder` for writing. Yields the manifest that is already there, if any."""
        if not kind_name(folder) and folder.exists():
            if not folder.is_dir() or any(not _is_scratch(entry) for entry in folder.iterdir()):
                raise RegionfeatError(f"{folder} exists and is not {_a(self.name)}; choose a new or empty folder")
        elif folder.exists() and not (folder / _REPLACEMENT).exists():
            self.read_manifest(folder)
        created = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _finish_replacing(folder)
            _sweep(folder)
            try:
                yield self.read_manifest(folder) if kind_name(folder) else None
                _sweep(folder)  # A job outlives a killed worker, and no later job may come.
            finally:
                if created and not kind_name(folder):  # refused before it began
                    shutil.rmtree(folder)

    def own_files(self, folder: Path) -> list[Path]:
        return [path for pattern in self.contents for path in folder.glob(pattern)]

    def clear(self, folder: Path) -> None:
        for path in self.own_files(folder):
            remove(path)

    def replace(self, folder: Path, replacement: Path, obsolete: Iterable[Path] = ()) -> None:
        """Put a `staged` folder's files in place of the old. Once begun, the next `claim` finishes it if need be."""
        names = [os.path.relpath(path, folder) for path in (*obsolete, *self.own_files(folder))]
        write_json(replacement / _OBSOLETE, names)
        publish(replacement, folder / _REPLACEMENT)
        _finish_replacing(folder)


NUMBERED_PART = "part-[0-9][0-9][0-9][0-9]*[0-9]"
_TOKEN = "[0-9a-f]" * 16
SHARD_FILES, JOURNAL_FILES = f"shards/{_TOKEN}-*.lmdb", f"journal/{_TOKEN}*.parquet"

_DATASET_PARTS = (f"examples/{NUMBERED_PART}.parquet", f"images/{NUMBERED_PART}.parquet")

STORE = Kind(
    "store",
    schemas.StoreManifest,
    "extract",
    (SHARD_FILES, JOURNAL_FILES, "index.parquet", PENDING, DAMAGED),
    version=1,
)
DATASET = Kind("dataset", schemas.DatasetManifest, "prepare", (*_DATASET_PARTS, "vectors.parquet"))
RUN = Kind(
    "run", schemas.RunManifest, "train", (LAST, BEST, METRICS, f"{CURVES}/events.out.tfevents.*", VOCABULARY, PHOTOS)
)
RELATION_RUN = Kind("relation-run", schemas.RelationRunManifest, "train-relations", (LAST, BEST, METRICS, VOCABULARY))
DETECTOR = Kind("detector", schemas.DetectorManifest, "train-detector", (REPORT, TRAINED_WEIGHTS, LAST, METRICS))
# Its manifest is hidden, because pyarrow and `datasets` take every other file in a folder for data.
EXPORT = Kind("export", schemas.ExportManifest, "export", (RECEIPTS, IMAGE_IDS), manifest=".regionfeat.json")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A place inside a claimed folder to build its replacement, so that a job that fails has deleted nothing."""
    (staging := temporary_path(folder)).mkdir()
    try:
        yield staging
    finally:
        remove(staging)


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


def _finish_replacing(folder: Path) -> None:
    replacement = folder / _REPLACEMENT
    if replacement.is_symlink() or not replacement.exists():
        return
    if (replacement / _OBSOLETE).exists():
        _remove_within(folder, [folder / name for name in read_json(replacement / _OBSOLETE)])
        (replacement / _OBSOLETE).unlink()
    for path in sorted(replacement.rglob("*")):
        target = folder / path.relative_to(replacement)
        if path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            path.replace(target)
    remove(replacement)


def _remove_within(folder: Path, paths: list[Path]) -> None:
    """The folder may have come from someone else, so a name in it is not trusted to stay inside."""
    inside = folder.resolve()
    for path in paths:
        if inside in path.resolve().parents:
            remove(path)
            with suppress(OSError):  # Its own folder goes too, once it is empty. `folder` never is.
                path.parent.rmdir()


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
