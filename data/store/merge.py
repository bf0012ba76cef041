"""`merge`: copies several stores' current records into one, in full shards."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import digest, output_path
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.fingerprint import GIVEN_BOXES, require_same, require_same_features
from regionfeat.data.manifests.folders import STORE, staged
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.store.copying import copy_images, numbered_entries, with_store_number
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import PARTS, StoreJob, missing_parts, with_gaps
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.verify import lost_images

_OUT = -1  # in place of an input's number, for what the output already holds


class MergeReport(NamedTuple):
    copied: int
    already_stored: int
    failed: list[Failure]  # images that no store could extract
    partial: list[str]  # why the merged store is not whole, if it is not


def merge_stores(
    stores: Paths, out: str | os.PathLike[str], *, shard_size: int = SHARD_SIZE, overwrite: bool = False
) -> MergeReport:
    """Join stores that have one fingerprint. They are left as they are.

    Args:
        stores: one or more. Merging one packs its small shards, drops its superseded records and upgrades its format.
        out: the store to make or add to.
        shard_size: the most images in one shard.
        overwrite: replace what `out` holds.
    """
    require_shard_size(shard_size)
    sources, out = [Store(path) for path in as_paths(stores)], output_path(out)
    if not sources or out.resolve() in (source.path for source in sources):
        raise SettingError("give one or more stores, and an --out that is not among them")
    # Features that the user named match any sample of that name, so a store with a sample is the stricter reference.
    first = max(sources, key=lambda source: bool(source.manifest.fingerprint.sample))
    for source in sources:
        _require_alike(first.manifest, source.manifest, f"{source.path} does not go with {first.path}")
    indexes = {number: source.entries for number, source in enumerate(sources)}
    require_unmixed(graph_origins(*indexes.values()), "these stores")
    _require_same_boxes(sources)
    chosen = _choose(indexes)

    manifests = [first.manifest, *(source.manifest for source in sources)]
    with STORE.claim(out) as existing:
        if existing and overwrite:
            with staged(out) as replacement:
                report = _merge(chosen, sources, _manifest(manifests), replacement, shard_size)
                STORE.replace(out, replacement)
            return report
        if not existing:
            return _merge(chosen, sources, _manifest(manifests), out, shard_size)
        for source in sources:
            _require_alike(existing, source.manifest, f"{source.path} does not go with {out}")
        fold_journal(out)
        held = Store(out)
        intact = held.index.filter(pc.invert(among(held.index["id"], lost_images(held))))
        require_unmixed(graph_origins(intact, *indexes.values()), f"these stores and {out}")
        _require_same_boxes([held, *sources])
        manifest = with_gaps(_manifest([existing, *manifests]), held.gaps)
        return _merge(_choose({_OUT: intact, **indexes}), sources, manifest, out, shard_size)


def _merge(chosen: pa.Table, sources: list[Store], manifest: StoreManifest, out: Path, shard_size: int) -> MergeReport:
    names, paths = [source.path.name for source in sources], [str(source.path) for source in sources]
    (job := StoreJob(out, names)).begin(manifest, names, paths)
    wanted = chosen.filter(pc.not_equal(chosen["store"], _OUT))
    copy_images(wanted, sources, out, shard_size)
    inputs: dict[str, str | None] = {PARTS: missing_parts(manifest.parts).get(PARTS)}
    for path, source in zip(paths, sources, strict=True):  # The parts that one lacks, another may have.
        reasons = "; ".join(reason for cause, reason in source.gaps.items() if cause != PARTS)
        inputs[path] = f"{source.path.name} had not finished ({reasons})" if reasons else None
    gaps = job.end(manifest, inputs)
    return MergeReport(wanted["error"].null_count, len(chosen) - len(wanted), Store(out).failed, list(gaps.values()))


def _require_alike(first: StoreManifest, other: StoreManifest, problem: str) -> None:
    cure = "Only stores that were made alike can be merged"
    require_same_features(first.fingerprint, other.fingerprint, problem, cure)
    facts = [{"labels": digest(m.labels), "dtype": m.dtype, "feature width": m.feature_width} for m in (first, other)]
    require_same(facts[0], facts[1], problem, cure)
    if len({first.numbers, other.numbers} - {None}) > 1:
        raise RegionfeatError(f"{problem}: one has COCO's numbers for ids, and the other Visual Genome's")


def _manifest(manifests: Sequence[StoreManifest]) -> StoreManifest:
    precisions = {manifest.precision for manifest in manifests if manifest.precision}  # An import has none.
    numbers = {manifest.numbers for manifest in manifests}
    return replace(
        with_gaps(manifests[0], {}),
        weights=next((manifest.weights for manifest in manifests if manifest.weights), None),
        precision=min(precisions - {"fp32"} or precisions, default=None),  # It is exact only if all of them are.
        selection=None,
        numbers=numbers.pop() if len(numbers) == 1 else None,
        guessed_sizes=any(manifest.guessed_sizes for manifest in manifests),
        parts=tuple(sorted({part for manifest in manifests for part in manifest.parts})),
    )


def _require_same_boxes(stores: list[Store]) -> None:
    """Two sets of given boxes for one image are not copies, of which either would do."""
    if stores[0].manifest.fingerprint.regions != GIVEN_BOXES:
        return
    holders: dict[str, Store] = {}
    for store in stores:
        for image_id in store:
            other = holders.setdefault(image_id, store)
            same_record = store.checksums(image_id)[0] == other.checksums(image_id)[0]
            if not same_record and not np.array_equal(store[image_id].boxes, other[image_id].boxes):
                raise RegionfeatError(
                    f"{other.path} and {store.path} hold {image_id} with different boxes; keep them apart"
                )


def _choose(indexes: dict[int, pa.Table]) -> pa.Table:
    """One entry for each image, with the number of its `store`."""
    numbered = (with_store_number(index, number) for number, index in indexes.items())
    table = pa.concat_tables(numbered).combine_chunks().sort_by("id")
    if len(table) < 2:
        return table
    as_next = pc.equal(table["id"][:-1], table["id"][1:]).to_numpy()
    keep = ~(np.append(as_next, False) | np.append(False, as_next))
    (rows,) = np.nonzero(~keep)
    contested = zip(rows, numbered_entries(table.take(rows)), strict=True)
    for _, rivals in itertools.groupby(contested, lambda pair: pair[1][1].id):
        (best_row, (_, best)), *others = rivals
        for row, (_, entry) in others:
            if _supersedes(entry, best):
                best_row, best = row, entry
        keep[best_row] = True
    return table.filter(keep)


def _supersedes(entry: Entry, other: Entry) -> bool:
    """Refuses two pictures with one id."""
    if entry.error or other.error:
        return not entry.error
    if entry.checksum == other.checksum:
        return False
    if entry.source != other.source:
        raise RegionfeatError(
            f"two different images have the id {entry.id}: {other.source} and {entry.source}. "
            "Extract them with a --root further up, so that their ids differ"
        )
    return entry.source_mtime_ns > other.source_mtime_ns
