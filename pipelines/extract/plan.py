"""The driver's side of `extract`: works out what is left to do, runs the job, and accounts for every image."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import Paths, as_paths, output_path
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import STORE, staged
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import StoreJob
from regionfeat.data.store.index import fold_journal, folding, forget_failures, journaled
from regionfeat.data.store.reader import Failure, Store
from regionfeat.extract.hardware import nvidia_gpus, requested_threads, share_of_cores, usable_gpus
from regionfeat.extract.images.box_files import find_boxes, require_same_boxes
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.images.sources import ImageFile, Partition, find_images, printable
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.extract.job import ExtractJob, Unit
from regionfeat.pipelines.extract.pending import still_to_do
from regionfeat.pipelines.relating import replace_edges, require_no_learned_edges
from regionfeat.pipelines.runners.runner import RunnerOptions, open_runner
from regionfeat.pipelines.runners.worker_process import WorkerProcess

_UNITS_PER_WORKER = 16  # at least, so that all finish at about the same time
_IMAGES_WORTH_A_GPU = 200

_log = logging.getLogger(__name__)


class ExtractionReport(NamedTuple):
    """What became of the given files."""

    extracted: int
    already_stored: int
    failed: list[Failure]
    skipped: int  # not images
    without_boxes: int = 0
    related: int = 0  # stored images whose edges were replaced, given here or not
    partial: Sequence[str] = ()  # why the store is still not whole, if it is not


def extract_images(
    images: Paths,
    out: str | os.PathLike[str],
    *,
    boxes: Paths = (),
    relations: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
    part: str | None = None,
    shard_size: int = SHARD_SIZE,
    workers: int | None = None,
    scheduler: str | None = None,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
    **settings: Any,
) -> ExtractionReport:
    """Store the regions of every image that is new, changed or failed before.

    Args:
        images: folders, image files, or text files of paths.
        out: the store, which is made if need be.
        boxes: annotation files, tables or stores whose boxes are to be the regions. Images with none are left out.
        relations: a relation run, or "geometric", which then gives every image in the store its edges.
        root: ids become paths below this folder.
        part: "I/N" takes the Ith of N stable shares of the images.
        shard_size: the most images in one shard.
        workers: how many worker processes; 0 works in this one. By default, one for each GPU.
        scheduler: the address of a Dask scheduler, whose workers are then used.
        beam_options: flags for another of Beam's runners.
        overwrite: replace what the store holds, once an image has been extracted.
        settings: the arguments of `Extractor`.
    """
    require_shard_size(shard_size)
    out, box_files = output_path(out), as_paths(boxes or ())
    checked = ExtractionSettings(**settings, given_boxes=bool(box_files))
    runner_options = RunnerOptions(workers, scheduler, beam_options)
    inputs, share = as_paths(images), None if part is None else Partition.parse(part)
    found = find_images(inputs, root, share)
    if not (found.images or found.in_other_parts):
        raise RegionfeatError(f"no images in {', '.join(map(os.fspath, inputs))} ({found.skipped:,} other files)")
    if found.images and not found.in_other_parts and all(image.size < 0 for image in found.images):
        raise RegionfeatError(f"none of the images exists; the first would be {found.images[0].path}")
    edges = None if relations is None else RelationSource(relations)
    recipe = Recipe.from_settings(checked)
    if edges:
        edges.require_suitable(recipe.fingerprint(), recipe.weights.labels)
    given = (
        find_boxes(box_files, {image.id: image.path for image in found.images}) if box_files and found.images else {}
    )

    pending = [image for image in found.images if image.id in given] if given else found.images
    total, without_boxes = len(pending), len(found.images) - len(pending)
    with STORE.claim(out) as manifest:
        replaces, store_job = bool(manifest and overwrite), StoreJob(out)
        if replaces:
            manifest = None
        elif manifest:
            _require_same_recipe(out, manifest, recipe)
            fold_journal(out)
            forget_failures(out, lambda entry: entry.source_bytes >= 0 and not os.path.lexists(entry.source))
            store = Store(out)
            pending, store_job = (
                _left_to_add(store, pending, given, edges),
                StoreJob(out, _settled(store, found.images)),
            )
            del store
        with folding(out):
            if pending or not manifest:
                runner_options = _default_workers(runner_options, recipe, len(pending))
                manifest = _run(pending, given, out, recipe, manifest, shard_size, runner_options, store_job, replaces)
            attempted, skipped = len(pending), found.skipped
            del found, pending  # A million of them take as much memory as the index.
            failed = _failures(out)
        related = replace_edges(out, edges, shard_size) if edges else 0
        parts = sorted({*manifest.parts, str(share)} if share else manifest.parts)
        if share is None and attempted < total:  # It was given all the images, of which the store held some shares.
            parts = []
        gaps = list(store_job.end(replace(manifest, parts=tuple(parts))).values())
    if failed and len(failed) == total:
        raise _nothing_extracted(failed)
    return ExtractionReport(attempted - len(failed), total - attempted, failed, skipped, without_boxes, related, gaps)


def _settled(store: Store, images: list[ImageFile]) -> Iterator[str]:
    yield from store.entries["id"].to_pylist()
    yield from (image.id for image in images)


def _failures(store: Path) -> list[Failure]:
    """Those of the job that is under way."""
    return sorted(Failure(image_id, str(error)) for image_id, error in journaled(store, failed_only=True).items())


def _nothing_extracted(failed: list[Failure]) -> RegionfeatError:
    return RegionfeatError(f"no image could be extracted. The first, {failed[0].id}: {failed[0].reason}")


def _left_to_add(
    store: Store, images: list[ImageFile], given: dict[str, GivenBoxes], edges: RelationSource | None
) -> list[ImageFile]:
    """Refuses boxes or edges that would not go with those stored."""
    pending = still_to_do(images, store)
    if pending and not edges:
        require_no_learned_edges(store)
    if given:
        require_same_boxes(given, sorted(given.keys() - {image.id for image in pending}), store)
    return pending


def _require_same_recipe(out: Path, manifest: StoreManifest, recipe: Recipe) -> None:
    if manifest.weights is None:
        raise RegionfeatError(f"{out} was imported. Extract into another --out, and `merge` the two")
    precision = manifest.precision if recipe.takes_shortcuts else "fp32"
    recorded = {**to_builtins(manifest.fingerprint), "dtype": manifest.dtype, "precision": manifest.precision}
    given = {**to_builtins(recipe.fingerprint()), "dtype": recipe.settings.dtype, "precision": precision}
    cure = "Use the same settings, another --out, or --overwrite"
    require_same(recorded, given, f"these settings are not those of {out}", cure)


def _default_workers(runner_options: RunnerOptions, recipe: Recipe, images: int) -> RunnerOptions:
    if runner_options.workers is not None or runner_options.scheduler or runner_options.beam_options:
        return runner_options
    workers = 1
    if recipe.settings.device in (None, "auto", "cuda") and min(nvidia_gpus(), images // _IMAGES_WORTH_A_GPU) > 1:
        with closing(WorkerProcess()) as process:  # Only torch knows for sure, and the driver does not load it.
            workers = max(1, min(process.call(usable_gpus), images // _IMAGES_WORTH_A_GPU))
    return dataclasses.replace(runner_options, workers=workers)


def _run(
    images: list[ImageFile],
    given: dict[str, GivenBoxes],
    out: Path,
    recipe: Recipe,
    manifest: StoreManifest | None,
    shard_size: int,
    runner_options: RunnerOptions,
    store_job: StoreJob,
    replaces: bool,
) -> StoreManifest:
    """Returns the store's manifest, which is made here if `manifest` is None."""
    with open_runner(runner_options, out) as runner, ThreadPoolExecutor(1) as meanwhile:
        # Hashing the weights takes a while. A store that exists has been checked against them already.
        fingerprint = meanwhile.submit(recipe.fingerprint) if manifest is None else None
        job = ExtractJob(out.resolve(), recipe, manifest.precision if manifest else None, runner.scratch)
        if runner_options.scheduler:  # Dask gives each of its workers one thread, however many cores there are.
            wish, neighbours = requested_threads(), max(Counter(runner.hosts).values(), default=1)
            job.threads = partial(int, wish) if wish else partial(share_of_cores, neighbours, confined_apart=True)
        models = runner.on_each_worker(job.describe_model)  # before anything is overwritten: weights may be refused
        if manifest is None:
            assert fingerprint
            job.settle([model.precision for model in models])
            manifest = StoreManifest(
                complete=False,
                fingerprint=fingerprint.result(),
                weights=recipe.weights.source,
                precision=job.precision,
                dtype=recipe.settings.dtype,
                feature_width=models[0].feature_width,
                labels=LabelNames(*recipe.weights.labels),
            )
        workers, devices = len(runner.hosts), ", ".join(sorted({model.device for model in models}))
        many = f", with {workers} workers" if workers > 1 else ""
        _log.info("Extracting %s images on %s in %s%s", f"{len(images):,}", devices, models[0].precision, many)
        if workers > 1 or runner_options.scheduler:
            shard_size = max(1, min(shard_size, len(images) // (max(workers, 1) * _UNITS_PER_WORKER)))

        def extract(chosen: list[ImageFile]) -> None:
            pieces = (chosen[start : start + shard_size] for start in range(0, len(chosen), shard_size))
            units = (Unit(piece, [given[image.id] for image in piece] if given else []) for piece in pieces)
            runner.run(job, units, len(images), "images")

        tried = 0
        if replaces:
            with staged(out) as replacement:
                STORE.write_manifest(replacement, manifest)
                fold_journal(replacement)
                job.store = replacement.resolve()
                tried = _until_one_is_stored(images, extract, replacement)
                STORE.replace(out, replacement)
                job.store = out.resolve()
        store_job.begin(manifest, [image.id for image in images], [printable(image.path) for image in images])
        if not replaces:  # or the failures so far would leave the journal, from which they are reported
            fold_journal(out)
        if tried < len(images):
            extract(images[tried:])
    return manifest


def _until_one_is_stored(images: list[ImageFile], extract: Callable[[list[ImageFile]], None], store: Path) -> int:
    """Extract ever more of the images, and return how many were tried."""
    tried = 0
    while tried < len(images):
        extract(batch := images[tried : 4 * tried + 1])
        tried += len(batch)
        if len(_failures(store)) < tried:
            return tried
    if images:
        raise _nothing_extracted(_failures(store))
    return 0
