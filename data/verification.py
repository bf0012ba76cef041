"""`verify`: names each damaged file of a store, a dataset or anything that was trained."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.locations import location
from regionfeat.data.io.tables import read_table
from regionfeat.data.manifests.folders import (
    DATASET,
    DETECTOR,
    RELATION_RUN,
    RUN,
    STORE,
    kind_name,
    require_no_lost_manifest,
)
from regionfeat.data.manifests.run_files import (
    BEST,
    LAST,
    PHOTOS,
    TRAINED_WEIGHTS,
    read_checkpoint,
    read_metrics,
    require_relation_run_intact,
    run_gaps,
)
from regionfeat.data.manifests.vocabulary import read_vocabulary
from regionfeat.data.store.reader import Store
from regionfeat.data.store.repair import repair_store
from regionfeat.data.store.verify import Damage, verify_records, verify_store

_log = logging.getLogger(__name__)


class VerificationReport(NamedTuple):
    images: int  # that were read
    damage: list[Damage]
    kind: str = STORE.name
    partial: Sequence[str] = ()  # why it is not whole, however intact
    rebuilt: Sequence[Path] = ()  # by a repair
    not_restored: Sequence[str] = ()  # what that repair could not know


def verify(path: str | os.PathLike[str], *, repair: bool = False) -> VerificationReport:
    """Read all of a store, a run, or a dataset and its images' records.

    Args:
        path: the folder.
        repair: first rebuild a store's lost or damaged index, manifest, journal and label files from its shards.
    """
    folder = location(path)
    if repair:
        rebuilt, not_restored, left_out = repair_store(folder)
        report = _store(folder)
        named = {found.file.name for found in report.damage}
        damage = report.damage + [found for found in left_out if found.file.name not in named]
        return report._replace(damage=damage, rebuilt=rebuilt, not_restored=not_restored)
    verifiers = {
        STORE.name: _store,
        DATASET.name: _dataset,
        RUN.name: _run,
        RELATION_RUN.name: _relation_run,
        DETECTOR.name: _detector,
    }
    if (kind := kind_name(folder)) not in verifiers:
        require_no_lost_manifest(folder)
        raise RegionfeatError(f"{path} {'is not a store, dataset or run' if folder.exists() else 'does not exist'}")
    return verifiers[kind](folder)._replace(kind=kind)


def _store(folder: Path) -> VerificationReport:
    store = Store(folder)
    return VerificationReport(len(store), verify_store(store), partial=list(store.gaps.values()))


def _dataset(folder: Path) -> VerificationReport:
    dataset = Dataset(folder)
    if damage := _damage(partial(read_table, path) for path in dataset.files()):
        return VerificationReport(0, damage)
    image_ids = set(dataset.images(["image"])["image"].to_pylist())
    return VerificationReport(len(image_ids), verify_records(dataset.store, image_ids), partial=dataset.gaps)


def _run(run: Path) -> VerificationReport:
    manifest = RUN.read_manifest(run)
    has_checksums = not manifest.begun_in_version_1
    if not has_checksums:
        _log.warning("%s is of format version 1, whose weights have no checksum; only their size is checked", run)
    checks: list[Callable[[], object]] = [partial(read_vocabulary, run, manifest), partial(read_metrics, run)]
    for name in (BEST, LAST):
        if (run / name).exists() or (name == BEST and manifest.complete):
            checks.append(partial(read_checkpoint, run / name, has_checksums))
    if (run / PHOTOS).exists() or (has_checksums and not manifest.init):
        checks.append(partial(read_table, run / PHOTOS))
    damage = _damage(checks)
    return VerificationReport(0, damage, partial=[] if damage else run_gaps(run, manifest))


def _relation_run(folder: Path) -> VerificationReport:
    manifest = RELATION_RUN.read_complete(folder)
    damage = _damage([partial(require_relation_run_intact, folder, manifest.id), partial(read_metrics, folder)])
    return VerificationReport(0, damage, partial=manifest.partial)


def _detector(folder: Path) -> VerificationReport:
    DETECTOR.read_complete(folder)
    return VerificationReport(0, _damage([partial(read_checkpoint, folder / TRAINED_WEIGHTS, checksum_required=False)]))


def _damage(checks: Iterable[Callable[[], object]]) -> list[Damage]:
    damage = []
    for check in checks:
        try:
            check()
        except DamagedError as error:
            damage.append(Damage(error.file, error.problem, []))
    return damage
