"""`verify`: reads every record, and tells the next job which images to do again."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import read_json, write_json
from regionfeat.data.io.progress import Progress
from regionfeat.data.io.tables import among, read_table
from regionfeat.data.manifests.folders import (
    DAMAGED,
    DATASET,
    DETECTOR,
    RELATION_RUN,
    REPORT,
    RUN,
    STORE,
    TRAINED_WEIGHTS,
    kind_name,
)
from regionfeat.data.manifests.run_files import (
    BEST,
    LAST,
    METRICS,
    PHOTOS,
    read_checkpoint,
    read_metrics,
    read_vocabulary,
    require_relation_run_intact,
    run_gaps,
)
from regionfeat.data.store.index import SHARDS
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shards import is_whole

_log = logging.getLogger(__name__)


class Damage(NamedTuple):
    """One damaged file, and the images that cannot be read because of it."""

    file: Path
    problem: str
    images: list[str]


class VerificationReport(NamedTuple):
    images: int  # that were read
    damage: list[Damage]
    kind: str = STORE.name
    partial: Sequence[str] = ()  # why it is not whole, however intact


def verify(path: str | os.PathLike[str]) -> VerificationReport:
    """Read all of a store, a run, or a dataset and its images' records. Nothing is changed or deleted."""
    folder = Path(path)
    kind = kind_name(folder)
    if kind == STORE.name:
        store = Store(folder)
        return _verify_records(store, set(store))._replace(partial=list(store.gaps.values()))
    if kind == DATASET.name:
        dataset = Dataset(folder)
        if damage := [Damage(error.file, error.problem, []) for error in dataset.damaged_files()]:
            return VerificationReport(0, damage, kind)
        report = _verify_records(dataset.store, set(dataset.images(["image"])["image"].to_pylist()))
        return report._replace(kind=kind, partial=dataset.gaps)
    if kind == RUN.name:
        return _verify_run(folder)
    if kind == RELATION_RUN.name:
        manifest = RELATION_RUN.read_manifest(folder)
        if manifest["id"] is None:
            return VerificationReport(0, [], kind, ["training was stopped"])
        damage = _damage([partial(require_relation_run_intact, folder, manifest["id"]), partial(read_metrics, folder)])
        return VerificationReport(0, damage, kind, manifest.get("partial", []))
    if kind == DETECTOR.name:
        finished = (folder / REPORT).exists()
        names = [TRAINED_WEIGHTS] if finished else [LAST] if (folder / LAST).exists() else []
        damage = _damage([partial(read_checkpoint, folder / name, DETECTOR.read_manifest(folder)) for name in names])
        return VerificationReport(0, damage, kind, [] if finished else ["training was stopped"])
    raise RegionfeatError(f"{path} {'is not a store, dataset or run' if folder.exists() else 'does not exist'}")


def _verify_run(run: Path) -> VerificationReport:
    manifest = RUN.read_manifest(run)
    checks: list[Callable[[], object]] = [partial(read_vocabulary, run, manifest), partial(read_metrics, run)]
    checkpoints = [
        name for name in (BEST, LAST) if (run / name).exists() or (name == BEST and (run / METRICS).exists())
    ]
    checks += [partial(read_checkpoint, run / name, manifest) for name in checkpoints]
    if (run / PHOTOS).exists() or (manifest["version"] > 1 and not manifest["init"]):
        checks.append(partial(read_table, run / PHOTOS))
    if manifest["version"] == 1:
        _log.warning("%s is of format version 1, whose weights have no checksum; only their size is checked", run)
    damage = _damage(checks)
    return VerificationReport(0, damage, RUN.name, [] if damage else run_gaps(run, manifest))


def _damage(checks: list[Callable[[], object]]) -> list[Damage]:
    damage = []
    for check in checks:
        try:
            check()
        except DamagedError as error:
            damage.append(Damage(error.file, error.problem, []))
    return damage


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
