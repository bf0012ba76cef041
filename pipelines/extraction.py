"""The driver's side of `extract`: works out what is left to do, runs the job, and accounts for every image."""

import filecmp
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from regionfeat.data.defaults import SHARD_SIZE
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.files import Paths, as_paths
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import STORE
from regionfeat.data.index import fold_journal
from regionfeat.data.progress import Progress
from regionfeat.data.store import Failure, Store
from regionfeat.data.verification import lost_images
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.extract.sources import ImageFile, describe_file, find_images, printable

_log = logging.getLogger(__name__)


class ExtractionReport(NamedTuple):
    """What became of the given files."""

    extracted: int
    already_stored: int
    failed: list[Failure]
    skipped: int  # not images


def extract_images(
    images: Paths,
    out: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] | None = None,
    shard_size: int = SHARD_SIZE,
    overwrite: bool = False,
    **settings: Any,
) -> ExtractionReport:
    """Store the regions of every image that is new, changed or failed before.

    Args:
        images: folders, image files, or text files of paths.
        out: the store, which is made if need be.
        root: ids become paths below this folder.
        shard_size: the most images in one shard.
        overwrite: empty the store first.
        settings: the arguments of `Extractor`.
    """
    if shard_size < 1:
        raise SettingError(f"shard size must be at least 1, not {shard_size}")
    checked = ExtractionSettings(**settings)
    inputs = as_paths(images)
    found = find_images(inputs, root)
    if not found.images:
        raise RegionfeatError(f"no images in {', '.join(map(os.fspath, inputs))} ({found.skipped:,} other files)")
    if all(image.size < 0 for image in found.images):
        raise RegionfeatError(f"none of the images exists; the first would be {found.images[0].path}")
    recipe = Recipe.from_settings(checked)

    out = Path(out)
    with STORE.claim(out) as manifest:
        pending = found.images
        if overwrite:
            manifest = None
        elif manifest:
            _require_same_recipe(out, manifest, recipe)
            fold_journal(out)
            pending = _still_to_do(found.images, Store(out))
        if pending:
            _run(pending, out, recipe, manifest, shard_size)
        attempted = {image.id for image in pending}
        failed = [failure for failure in Store(out).failed if failure.id in attempted]

    if len(failed) == len(found.images):
        raise RegionfeatError(f"no image could be extracted. The first, {failed[0].id}: {failed[0].reason}")
    return ExtractionReport(len(pending) - len(failed), len(found.images) - len(pending), failed, found.skipped)


def _require_same_recipe(out: Path, manifest: dict[str, Any], recipe: Recipe) -> None:
    recorded = {**manifest["fingerprint"], "dtype": manifest["dtype"], "precision": manifest["precision"]}
    precision = manifest["precision"] if recipe.takes_shortcuts else "fp32"
    given = {**recipe.fingerprint(), "dtype": recipe.settings.dtype, "precision": precision}
    cure = "Use the same settings, another --out, or --overwrite"
    require_same(recorded, given, f"these settings are not those of {out}", cure)


def _still_to_do(images: list[ImageFile], store: Store) -> list[ImageFile]:
    lost = lost_images(store)
    columns = (store.index[name].to_pylist() for name in ("id", "source", "source_bytes", "source_mtime_ns"))
    stored = {row[0]: ImageFile(*row) for row in zip(*columns, strict=True) if row[0] not in lost}
    known = [(image, stored[image.id]) for image in images if image.id in stored]
    moved = _looks_moved([(image, old) for image, old in known if printable(image.path) != old.path])
    changed = [image for image, old in known if _has_changed(image, old, moved)]
    if changed:
        _log.warning("%s stored images, such as %s, have changed and will be replaced", len(changed), changed[0].id)
    return sorted(changed + [image for image in images if image.id not in stored])


def _looks_moved(pairs: list[tuple[ImageFile, ImageFile]]) -> bool:
    """Whether most files now found elsewhere are those stored. One size for all, as in BMP, proves nothing."""
    sizes_vary = len({old.size for _, old in pairs}) > 1
    alike = sum(image.size == old.size and (sizes_vary or image.mtime_ns == old.mtime_ns) for image, old in pairs)
    return 2 * alike > len(pairs)


def _has_changed(image: ImageFile, stored: ImageFile, folder_moved: bool) -> bool:
    """Refuses another picture from another place under the stored one's id."""
    if image.size < 0:  # Losing sight of a file is no reason to lose its features.
        return False
    current = image
    if printable(image.path) != stored.path:
        if os.path.isfile(stored.path):  # Then this must be a copy or a link, which is as current as the original.
            same_picture, current = filecmp.cmp(image.path, stored.path), describe_file(stored.id, stored.path)
        else:
            same_picture = folder_moved
        if not same_picture:
            raise RegionfeatError(
                f"two images would have the id {image.id}: {stored.path}, which is stored, and {image.path}. "
                "Extract the new folder by itself, with a --root further up, so that its ids differ"
            )
    return (current.size, current.mtime_ns) != (stored.size, stored.mtime_ns)


def _run(images: list[ImageFile], out: Path, recipe: Recipe, manifest: dict[str, Any] | None, shard_size: int) -> None:
    # Here, so that a rerun with nothing to do loads neither torch nor Beam.
    from regionfeat.pipelines.extract_job import ExtractJob
    from regionfeat.pipelines.runner import run_job

    job = ExtractJob(out.resolve(), recipe, manifest["precision"] if manifest else None)
    extractor = job.model()  # before anything is overwritten, since the weights may be refused
    job.precision = extractor.precision
    if manifest is None:
        STORE.clear(out)
        fields = {
            "fingerprint": recipe.fingerprint(),
            "weights": recipe.weights.source,
            "precision": extractor.precision,
            "dtype": recipe.settings.dtype,
            "feature_width": extractor.feature_width,
            "labels": recipe.weights.labels._asdict(),
        }
        STORE.write_manifest(out, fields)
        fold_journal(out)

    _log.info("Extracting %s images on %s in %s", f"{len(images):,}", extractor.device, extractor.precision)
    units = [images[start : start + shard_size] for start in range(0, len(images), shard_size)]
    try:
        run_job("Extract", job, units, out, Progress(len(images), "images"))
    finally:
        fold_journal(out)
