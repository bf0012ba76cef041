"""The driver's side of `extract`: works out what is left to do, runs the job, and accounts for every image."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from regionfeat.data.errors import NoImagesError, RegionfeatError, SharedIdError, WeightsUnavailableError
from regionfeat.data.io.files import output_path
from regionfeat.data.io.locations import Paths, as_paths, is_url
from regionfeat.data.manifests.folders import STORE, kind_name, staged
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import StoreJob, pipelines_among
from regionfeat.data.store.index import Entry, fold_journal, folding, forget_failures, journaled
from regionfeat.data.store.reader import Failure, Store
from regionfeat.extract.hardware import nvidia_gpus, requested_threads, share_of_cores, usable_gpus
from regionfeat.extract.images.archives import archive_of
from regionfeat.extract.images.box_files import find_boxes, require_same_boxes
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.images.image_file import ImageFile, printable
from regionfeat.extract.images.sources import Archive, Found, Partition, find_images, require_images
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.extract.job import ExtractJob, require_same_recipe, settings_for
from regionfeat.pipelines.extract.listings import read_listing
from regionfeat.pipelines.extract.pending import still_to_do
from regionfeat.pipelines.extract.units import Unit, units_of
from regionfeat.pipelines.relating import edges_like_those_in, replace_edges
from regionfeat.pipelines.runners.runner import RunnerOptions, open_runner, showing_progress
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
        images: folders, image files, archives, or text files of paths. Any may be a URL.
        out: the store, which is made if need be.
        boxes: annotation files, tables or stores whose boxes are to be the regions. Images with none are left out.
        relations: "builtin", "geometric" or a relation run, which then gives every image in the store its edges.
        root: ids become paths below this folder.
        part: "I/N" takes the Ith of N stable shares of the images.
        shard_size: the most images in one shard.
        workers: how many worker processes; 0 works in this one. By default, one for each GPU.
        scheduler: the address of a Dask scheduler, whose workers are then used.
        beam_options: flags for another of Beam's runners.
        overwrite: replace what the store holds, once an image has been extracted.
        settings: the arguments of `Extractor`. Those that are left out are the store's, if there is one.
    """
    require_shard_size(shard_size)
    out, box_files = output_path(out), as_paths(boxes or ())
    checked = settings_for(None if overwrite else out, {**settings, "given_boxes": bool(box_files)})
    runner_options = RunnerOptions(workers, scheduler, beam_options)
    inputs, share = as_paths(images), None if part is None else Partition.parse(part)
    # Boxes are matched to ids before the work begins, so with them every archive is listed first.
    search = partial(find_images, inputs, root, share, None if box_files else partial(read_listing, out))
    require_images(found := search(), inputs)
    chosen = None if relations is None else RelationSource(relations)
    recipe = _recipe(checked, None if settings.get("weights") or overwrite else out)
    edges = chosen or RelationSource.usual(recipe.weights.labels)
    if chosen:
        chosen.require_suitable(recipe.fingerprint(), recipe.weights.labels)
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
            require_same_recipe(out, manifest, recipe, recipe.fingerprint())
            fold_journal(out)
            archives = {printable(archive.file.path) for archive in found.archives}
            forget_failures(out, partial(_is_stale, archives))
            store = Store(out)
            pending = _left_to_add(store, pending, given)
            if (pending or found.unlisted) and not chosen:
                edges = edges_like_those_in(store)
            store_job = StoreJob(out, _settled(store, found), archives)
            del store
        # What is wrong with a streamed tar shows only once the job has begun.
        with folding(out), store_job.withdrawn_on(SharedIdError, NoImagesError):
            work = _Work(pending, given, found.unlisted, share)
            if pending or found.unlisted or not manifest:
                runner_options = _default_workers(runner_options, recipe, work.about_how_many())
                manifest = _run(work, out, recipe, edges, shard_size, runner_options, store_job, replaces)
            attempted = len(pending)
            if found.unlisted:  # The workers have listed them now.
                require_images(found := search(), inputs)
                attempted, total = len(journaled(out)), len(found.images)
            skipped, taken_over = found.skipped, pipelines_among(manifest, (image.id for image in found.images))
            del found, pending, work  # A million of them take as much memory as the index.
            failed = _failures(out)
        related = replace_edges(out, chosen, shard_size) if chosen else 0
        parts = sorted({*manifest.parts, str(share)} if share else manifest.parts)
        if share is None and attempted < total:  # It was given all the images, of which the store held some shares.
            parts = []
        gaps = list(store_job.end(replace(manifest, parts=tuple(parts)), taken_over).values())
    if failed and len(failed) == total:
        raise _nothing_extracted(failed)
    return ExtractionReport(attempted - len(failed), total - attempted, failed, skipped, without_boxes, related, gaps)


class _Work(NamedTuple):
    images: list[ImageFile]
    boxes: dict[str, GivenBoxes]
    unlisted: list[Archive]
    part: Partition | None

    def about_how_many(self) -> int:
        return len(self.images) + SHARD_SIZE * len(self.unlisted)

    def units(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[Unit]:
        """`start` and `stop` count the images, and then the unlisted archives."""
        images = self.images[start:stop]
        yield from units_of(images, size, self.boxes)
        for number, archive in enumerate(self.unlisted, len(self.images)):
            if number >= start and (stop is None or number < stop):
                yield Unit(archive=archive, part=self.part)

    def inputs(self) -> tuple[list[str], list[str]]:
        """Their ids and their sources."""
        files = [*self.images, *(archive.file for archive in self.unlisted)]
        return [file.id for file in files], [printable(file.path) for file in files]


def _is_stale(archives: set[str], failed: Entry) -> bool:
    """Whether its file is gone, or its archive is about to be read again."""
    file = archive_of(failed.source) or failed.source
    return file in archives or (failed.source_bytes >= 0 and not is_url(file) and not os.path.lexists(file))


def _settled(store: Store, found: Found) -> Iterator[str]:
    yield from store.entries["id"].to_pylist()
    yield from (image.id for image in found.images)


def _failures(store: Path) -> list[Failure]:
    """Those of the job that is under way."""
    return sorted(Failure(image_id, str(error)) for image_id, error in journaled(store, failed_only=True).items())


def _nothing_extracted(failed: list[Failure]) -> RegionfeatError:
    first = "".join(f". The first, {failure.id}: {failure.reason}" for failure in failed[:1])
    return RegionfeatError(f"no image could be extracted{first}")


def _recipe(settings: ExtractionSettings, remembered_by: Path | None) -> Recipe:
    try:
        return Recipe.from_settings(settings)
    except WeightsUnavailableError as error:
        if remembered_by is None or kind_name(remembered_by) != STORE.name:
            raise
        cure = "If they have moved, pass --weights"
        raise WeightsUnavailableError(f"{remembered_by} was made with {settings.weights}: {error}. {cure}") from error


def _left_to_add(store: Store, images: list[ImageFile], given: dict[str, GivenBoxes]) -> list[ImageFile]:
    """Refuses boxes that would not go with those stored."""
    pending = still_to_do(images, store)
    if given:
        require_same_boxes(given, sorted(given.keys() - {image.id for image in pending}), store)
    return pending


def _default_workers(runner_options: RunnerOptions, recipe: Recipe, images: int) -> RunnerOptions:
    if runner_options.workers is not None or runner_options.scheduler or runner_options.beam_options:
        return runner_options
    workers = 1
    if recipe.settings.device in (None, "auto", "cuda") and min(nvidia_gpus(), images // _IMAGES_WORTH_A_GPU) > 1:
        with closing(WorkerProcess()) as process:  # Only torch knows for sure, and the driver does not load it.
            workers = max(1, min(process.call(usable_gpus), images // _IMAGES_WORTH_A_GPU))
    return dataclasses.replace(runner_options, workers=workers)


def _run(
    work: _Work,
    out: Path,
    recipe: Recipe,
    edges: RelationSource,
    shard_size: int,
    runner_options: RunnerOptions,
    store_job: StoreJob,
    replaces: bool,
) -> StoreManifest:
    """Returns the store's manifest, which a worker makes if there is none."""
    settings = dataclasses.replace(recipe.settings, weights=recipe.weights.source)
    (job := ExtractJob(out.resolve(), settings, edges, isolated=runner_options.workers != 0)).reuse(recipe)
    with open_runner(runner_options) as runner, ExitStack() as stack:
        workers = len(runner.hosts)
        if runner_options.scheduler:  # Dask gives each of its workers one thread, however many cores there are.
            wish, neighbours = requested_threads(), max(Counter(runner.hosts).values(), default=1)
            job.threads = partial(int, wish) if wish else partial(share_of_cores, neighbours, confined_apart=True)
        job.shard_size = size = shard_size
        if workers > 1 or runner_options.scheduler:
            size = max(1, min(shard_size, len(work.images) // (max(workers, 1) * _UNITS_PER_WORKER)))

        def extract(start: int, stop: int | None = None) -> None:
            runner.run(job, work.units(size, start, stop))

        job.store = target = (stack.enter_context(staged(out)) if replaces else out).resolve()
        devices = sorted({str(outcome.device) for outcome in runner.run(job, [Unit()] * max(workers, 1))})
        manifest = STORE.read_manifest(target)
        counts = {"images": len(work.images), "archives": len(work.unlisted)}
        what = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "0 images"
        many = f", with {workers} workers" if workers > 1 else ""
        _log.info("Extracting %s on %s in %s%s", what, ", ".join(devices) or "Beam's workers", manifest.precision, many)
        stack.enter_context(showing_progress(job, None if work.unlisted else len(work.images), "images"))
        tried = 0
        if replaces:
            tried = _until_one_is_stored(sum(counts.values()), extract, target)
            STORE.replace(out, target)
            job.store = out.resolve()
        store_job.begin(manifest, *work.inputs())
        if tried < sum(counts.values()):
            extract(tried)
    return manifest


def _until_one_is_stored(inputs: int, extract: Callable[[int, int], None], store: Path) -> int:
    """Extract ever more of the inputs, and return how many were tried."""
    tried = 0
    while tried < inputs:
        start, tried = tried, min(4 * tried + 1, inputs)
        extract(start, tried)
        if None in journaled(store).values():
            return tried
    if inputs:
        raise _nothing_extracted(_failures(store))
    return 0
