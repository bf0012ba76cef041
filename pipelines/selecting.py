"""`select`: makes a store from part of another. Nothing of an image that is left out is written."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from regionfeat.data.annotations.image_ids import Reference
from regionfeat.data.annotations.image_lists import read_image_list
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import digest, output_path
from regionfeat.data.io.locations import location
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.folders import STORE, STORE_LEFTOVERS, staged
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.store.copying import copy_images, with_store_number
from regionfeat.data.store.defaults import MIN_SCORE, SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import JOB, PARTS, STOPPED, with_gaps
from regionfeat.data.store.label_index import LabelIndex
from regionfeat.data.store.numbering import finder_in
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.search import Query
from regionfeat.data.store.shards import checksum_of
from regionfeat.data.store.verify import lost_images
from regionfeat.pipelines.cutting import Cut

ImageList = str | os.PathLike[str] | Iterable[str]


class SelectReport(NamedTuple):
    copied: int
    already_stored: int
    left_out: int
    missing: list[str]  # the names to keep that are of no stored image
    failed: list[Failure]  # chosen inputs that the first store could not extract
    partial: list[str]  # why the new store is not whole, if it is not


def select_images(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    keep: ImageList | None = None,
    drop: ImageList | None = None,
    label: str | None = None,
    min_score: float = MIN_SCORE,
    regions: int | None = None,
    dtype: str | None = None,
    shard_size: int = SHARD_SIZE,
    overwrite: bool = False,
) -> SelectReport:
    """Make a store of the images that meet every condition given. `store` is left as it is.

    Args:
        store: the store to take them from.
        out: the store to make or finish.
        keep: the only images to take, as names or as a text file with one on each line.
        drop: the images to leave out, likewise. A name that is of no image is an error.
        label: take only the images that `find_images` gives for this and `min_score`.
        min_score: the least score of each object and attribute in `label`.
        regions: keep at most so many of each image's regions, the best.
        dtype: "float16", to narrow the features.
        shard_size: the most images in one shard.
        overwrite: replace what `out` holds.
    """
    require_shard_size(shard_size)
    if regions is not None and regions < 1:
        raise SettingError(f"regions must be at least 1, not {regions}")
    if dtype not in (None, "float16"):
        raise SettingError(f"dtype must be float16, not {dtype!r}")
    source, out = Store(store), output_path(out)
    if out.resolve() == source.path:
        raise SettingError("give an --out that is not the store itself, and delete the old one afterwards")
    chosen, missing = _choose(source, keep, drop, label, min_score)
    cut = Cut(source, regions, dtype)
    manifest = _manifest(source, chosen, cut)

    def fill(folder: Path, wanted: pa.Table) -> None:
        STORE.write_manifest(folder, with_gaps(manifest, {**manifest.gaps, JOB: STOPPED}))
        change = cut if cut.changes_records else None
        copy_images(with_store_number(wanted, 0), [source], folder, shard_size, change, whole_shards=not change)
        STORE.write_manifest(folder, manifest)

    with STORE.claim(out) as existing:
        wanted = _still_wanted(chosen, manifest, Store(out)) if existing and not overwrite else chosen
        if existing and overwrite:
            with staged(out) as replacement:
                fill(replacement, wanted)
                STORE.replace(out, replacement, [path for pattern in STORE_LEFTOVERS for path in out.glob(pattern)])
        else:
            fill(out, wanted)
    images, copied = chosen["error"].null_count, wanted["error"].null_count
    failed_ids = set(chosen["id"].filter(chosen["error"].is_valid()).to_pylist())
    failed = [failure for failure in source.failed if failure.id in failed_ids]
    return SelectReport(copied, images - copied, len(source) - images, missing, failed, list(manifest.gaps.values()))


def _choose(
    store: Store, keep: ImageList | None, drop: ImageList | None, label: str | None, min_score: float
) -> tuple[pa.Table, list[str]]:
    """The entries to copy, and the names to keep that are of no stored image."""
    chosen, missing = store.entries, []
    if keep is not None:
        found, failed = _find(store, keep), {failure.id for failure in store.failed}
        missing = [name for name, image_id in found.items() if image_id is None or image_id in failed]
        chosen = chosen.filter(among(chosen["id"], filter(None, found.values())))
    if drop is not None:
        found = _find(store, drop)
        if unknown := [name for name, image_id in found.items() if image_id is None]:
            raise RegionfeatError(
                f"{store.path} lacks {len(unknown):,} of the {len(found):,} images to drop, such as "
                f"{', '.join(repr(name[:80]) for name in unknown[:3])}. Correct those names, or take them off the list"
            )
        chosen = chosen.filter(pc.invert(among(chosen["id"], filter(None, found.values()))))
    if label is not None:
        matches, _ = Query(LabelIndex.of(store), label, min_score).ranked()
        chosen = chosen.filter(among(chosen["id"], matches))
    if not chosen["error"].null_count:
        lacking = f"; it lacks {len(missing):,} of those to keep, such as {missing[0][:80]!r}" if missing else ""
        raise RegionfeatError(f"that leaves none of the {len(store):,} images of {store.path}{lacking}")
    return chosen, missing


def _find(store: Store, images: ImageList) -> dict[str, str | None]:
    """Each name's image, stored or failed, as annotations find it."""
    names = read_image_list(location(images)) if isinstance(images, str | os.PathLike) else list(map(str, images))
    ids = store.entries["id"]
    exact = set(ids.filter(among(ids, names)).to_pylist())
    if exact.issuperset(names):  # A finder takes seconds to make for a large store.
        return {name: name for name in names}
    finder = finder_in(store, with_failed=True, cure="Write its whole id in the list")
    return finder.find_all(Reference(name, "any") for name in names)


def _manifest(source: Store, chosen: pa.Table, cut: Cut) -> StoreManifest:
    """That of the finished store. The source's own reasons for its gaps may name an image that is left out."""
    gaps = {cause: reason for cause, reason in source.gaps.items() if cause == PARTS}
    if source.gaps.keys() - {PARTS}:
        gaps[str(source.path)] = f"{source.path.name} had not finished"
    contents = [checksum_of(chosen[name].fill_null(0).to_numpy().tobytes()) for name in ("checksum", "graph_checksum")]
    ids = checksum_of("\0".join(chosen["id"].to_pylist()).encode())
    manifest = replace(source.manifest, fingerprint=cut.fingerprint, dtype=cut.dtype)
    return replace(with_gaps(manifest, gaps), selection=digest([ids, contents, cut.fingerprint, cut.dtype]))


def _still_wanted(chosen: pa.Table, manifest: StoreManifest, held: Store) -> pa.Table:
    """A store that began as another selection, or has been added to, may hold an image that is now to be left out."""
    are_chosen = pc.is_in(held.entries["id"], chosen["id"].combine_chunks())
    if held.manifest.selection != manifest.selection or not pc.all(are_chosen, min_count=0).as_py():
        raise RegionfeatError(
            f"{held.path} holds other images or regions than these. Use the same options, another --out, or --overwrite"
        )
    intact = set(held.entries["id"].to_pylist()) - lost_images(held)
    return chosen.filter(pc.invert(among(chosen["id"], intact)))
