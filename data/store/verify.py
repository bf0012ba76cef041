"""Reads every record of a store, and tells the next job which images to do again."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import DamagedError, StorageError
from regionfeat.data.io.files import read_json, write_json
from regionfeat.data.io.progress import progress
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.folders import DAMAGED
from regionfeat.data.store.header import has_header, read_header
from regionfeat.data.store.index import SHARDS, shards_named
from regionfeat.data.store.label_files import LabelFile
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shard_reading import whole_shards


class Damage(NamedTuple):
    """One damaged file, and the images that cannot be read because of it."""

    file: Path
    problem: str
    images: list[str]


def lost_images(store: Store) -> set[str]:
    """Those in a missing or truncated shard, and those that `verify` found damaged and that still are."""
    lost, names = set[str](), shards_named(store.index)
    if broken := names - whole_shards(store.path / SHARDS, names):
        for column in ("shard", "graph_shard"):
            lost.update(store.index.filter(among(store.index[column], broken))["id"].to_pylist())
    return lost | {image_id for image_id in _suspects(store) if image_id in store and _error(store, image_id)}


def verify_records(store: Store, wanted: set[str]) -> list[Damage]:
    in_disk_order = store.index.select(["id", "shard", "offset"]).sort_by(
        [("shard", "ascending"), ("offset", "ascending")]
    )
    damage: dict[Path, Damage] = {}
    for image_id in progress(filter(wanted.__contains__, in_disk_order["id"].to_pylist()), "images", len(wanted)):
        if error := _error(store, image_id):
            damage.setdefault(error.file, Damage(error.file, error.problem, [])).images.append(image_id)
    suspects = (_suspects(store) - wanted).union(*(found.images for found in damage.values()))
    if suspects != _suspects(store):
        with suppress(OSError, StorageError):  # A read-only store can be verified too.
            write_json(store.path / DAMAGED, sorted(suspects))
    return list(damage.values())


def verify_store(store: Store) -> list[Damage]:
    """Its records, and then the headers and label files of the shards in use, whose damage no reader reports."""
    damage = verify_records(store, set(store))
    unchecked = shards_named(store.index) - {found.file.name for found in damage}
    for name in sorted(filter(has_header, unchecked)):
        try:
            read_header(store.path / SHARDS / name)
        except DamagedError as error:
            damage.append(Damage(error.file, error.problem, []))
    return damage + list(damaged_label_files(store).values())


def damaged_label_files(store: Store) -> dict[str, Damage]:
    """By their shards' names. A shard of format version 1 has none, nor has a store whose labels have no names."""
    damage = {}
    for name in sorted(filter(has_header, shards_named(store.index))) if store.labels.objects else ():
        try:
            LabelFile(store.path, name).checked_content()
        except DamagedError as error:
            damage[name] = Damage(error.file, f"{error.problem}, which slows `find`; --repair rebuilds it", [])
    return damage


def _suspects(store: Store) -> set[str]:
    return set(read_json(store.path / DAMAGED)) if (store.path / DAMAGED).exists() else set()


def _error(store: Store, image_id: str) -> DamagedError | None:
    try:
        store.check(image_id)
    except DamagedError as error:
        return error
    return None
