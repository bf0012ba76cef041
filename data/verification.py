"""`verify`: reads every record, and tells the next job which images to do again."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.files import read_json, write_json
from regionfeat.data.folders import DAMAGED, DATASET, STORE, kind_name
from regionfeat.data.index import SHARDS
from regionfeat.data.progress import Progress
from regionfeat.data.shards import is_whole
from regionfeat.data.store import Store
from regionfeat.data.tables import among


class Damage(NamedTuple):
    """One damaged file, and the images that cannot be read because of it."""

    file: Path
    problem: str
    images: list[str]


class VerificationReport(NamedTuple):
    images: int  # that were read
    damage: list[Damage]


def verify(path: str | os.PathLike[str]) -> VerificationReport:
    """Read all of a store, or all of a dataset and its images' records. Nothing is changed or deleted."""
    kind = kind_name(Path(path))
    if kind == STORE.name:
        store = Store(path)
        return _verify_records(store, set(store))
    if kind != DATASET.name:
        raise RegionfeatError(f"{path} {'is not a store or a dataset' if os.path.exists(path) else 'does not exist'}")
    dataset = Dataset(path)
    if damage := [Damage(error.file, error.problem, []) for error in dataset.damaged_files()]:
        return VerificationReport(0, damage)
    return _verify_records(dataset.store, set(dataset.images(["image"])["image"].to_pylist()))


def lost_images(store: Store) -> set[str]:
    """Those in a missing or truncated shard, and those that `verify` found damaged and that still are."""
    lost: set[str] = set()
    for column in ("shard", "graph_shard"):
        names = store.index[column].drop_null().unique().to_pylist()
        if broken := [name for name in names if not is_whole(store.path / SHARDS / name)]:
            lost.update(store.index.filter(among(store.index[column], broken))["id"].to_pylist())
    return lost | {image_id for image_id in _suspects(store) if image_id in store and _error(store, image_id)}


def _verify_records(store: Store, wanted: set[str]) -> VerificationReport:
    in_disk_order = store.index.select(["id", "shard", "offset"]).sort_by(
        [("shard", "ascending"), ("offset", "ascending")]
    )
    damage: dict[Path, Damage] = {}
    with Progress(len(wanted), "images") as progress:
        for done, image_id in enumerate(filter(wanted.__contains__, in_disk_order["id"].to_pylist())):
            if error := _error(store, image_id):
                damage.setdefault(error.file, Damage(error.file, error.problem, [])).images.append(image_id)
            progress.update(done)
    suspects = (_suspects(store) - wanted).union(*(found.images for found in damage.values()))
    if suspects != _suspects(store):
        with suppress(OSError):  # A read-only store can be verified too.
            write_json(store.path / DAMAGED, sorted(suspects))
    return VerificationReport(len(wanted), list(damage.values()))


def _suspects(store: Store) -> set[str]:
    return set(read_json(store.path / DAMAGED)) if (store.path / DAMAGED).exists() else set()


def _error(store: Store, image_id: str) -> DamagedError | None:
    try:
        store[image_id]
    except DamagedError as error:
        return error
    return None
