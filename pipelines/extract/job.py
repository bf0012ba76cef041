"""The worker's side of `extract`: a list of images in, sealed shards out."""

import dataclasses
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import to_builtins

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.fingerprint import Fingerprint, require_same
from regionfeat.data.manifests.folders import STORE, kind_name
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.store.defaults import SHARD_SIZE
from regionfeat.data.store.index import Entry, JournalCounter, begin_index, journaled
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.records import EncodedImage
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.hardware import claim_worker_slot, usable_gpus
from regionfeat.extract.images.image_file import ImageFile, printable
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.extract.pending import Holdings
from regionfeat.pipelines.extract.supervisor import Supervisor
from regionfeat.pipelines.extract.units import Unit
from regionfeat.pipelines.runners.job import Job, Outcome, saving_on_release
from regionfeat.pipelines.runners.process_tuning import warming_heap

if TYPE_CHECKING:
    from regionfeat.extract.image_extractor import ImageExtractor, Request

_extracted_here: Counter[str] = Counter()  # by job: a driver that does its own work need not wait for a shard


class WorkerModel:
    """The detector that a worker has loaded, and what it was made from."""

    def __init__(self, recipe: Recipe, supervisor: Supervisor, precision: str | None) -> None:
        self.recipe, self.supervisor, self.asked_precision = recipe, supervisor, precision
        self._holdings: Holdings | None = None
        with ThreadPoolExecutor(1) as meanwhile:  # Hashing the weights takes a while.
            fingerprint = meanwhile.submit(recipe.fingerprint)
            try:
                self.loaded, self.fingerprint = supervisor.loaded(), fingerprint.result()
            except BaseException:
                supervisor.close()
                raise

    def holdings(self, store: Path) -> Holdings:
        """What the store held when this worker first looked."""
        self._holdings = self._holdings or Holdings(Store(store))
        return self._holdings

    def close(self) -> None:
        self.supervisor.close()


class ExtractJob(Job[WorkerModel, Unit]):
    """Each worker finds the weights for itself, and is refused by the store if they are others."""

    def __init__(
        self, store: Path | None, settings: ExtractionSettings, edges: RelationSource, isolated: bool = True
    ) -> None:
        super().__init__()
        self.edges = edges
        self.store, self.settings, self.isolated = store, settings, isolated
        self.shard_size = SHARD_SIZE
        self.threads: Callable[[], int] | None = None  # asked on each worker
        self._began, self._counter = time.time_ns(), JournalCounter()
        self._found: tuple[tuple[str, int], Recipe] | None = None

    def reuse(self, recipe: Recipe) -> None:
        """Spare a worker in this same process from finding the weights again."""
        self._found = _this_process(), recipe

    def load_model(self) -> WorkerModel:
        is_settled = self.store is not None and kind_name(self.store) == STORE.name
        return self._load(STORE.read_manifest(self.store).precision if self.store and is_settled else None)

    def load_extractor(self, recipe: Recipe, precision: str | None) -> "ImageExtractor":
        """In the detector's own process."""
        settings = recipe.settings
        # The reference engine runs as it comes. The tuned one will need about three times its checkpoint.
        warm = settings.engine == "tuned"
        with warming_heap(3 * recipe.weights.checkpoint.stat().st_size) if warm else nullcontext():
            import torch

            from regionfeat.extract.image_extractor import ImageExtractor

        if self.threads:
            torch.set_num_threads(self.threads())
        if settings.device in (None, "auto", "cuda") and (gpus := usable_gpus()) > 1:
            settings = dataclasses.replace(settings, device=f"cuda:{claim_worker_slot() % gpus}")
        scene_graph = self.edges.graph_maker(recipe.weights.labels, recipe.weights.family.graph_confidence)
        return ImageExtractor(dataclasses.replace(recipe, settings=settings), scene_graph, precision)

    def work(self, model: WorkerModel, unit: Unit) -> Outcome:
        assert self.store is not None
        manifest = self._join_store(self.store, model)
        if not (unit.images or unit.archive):
            return Outcome(0, device=model.loaded.device)
        name = f"{self._began:020}-{digest([unit.archive, [image.id for image in unit.images]])}-"
        errors = journaled(self.store, unit=name)  # of what an earlier attempt finished
        holdings = model.holdings(self.store) if unit.archive else None  # The driver could not look for these.

        def is_wanted(image: ImageFile) -> bool:
            return image.id not in errors and (holdings is None or holdings.lacks(image))

        writer = StoreWriter(self.store, self.shard_size, unit=name, manifest=manifest)
        with saving_on_release(writer.close), writer:
            for image, outcome in self.extract(model, unit, is_wanted):
                source = Entry(image.id, printable(image.path), image.size, image.mtime_ns)
                if isinstance(outcome, str):
                    errors[image.id] = printable(outcome)
                    writer.add_failure(source, printable(outcome))
                else:
                    errors[image.id] = None
                    run = self.edges.origin.run if outcome.graph_source == "learned" else None
                    writer.add_encoded(source._replace(graph_run=run), outcome)
                _extracted_here[self.token] += 1
        failed = [Failure(image_id, error) for image_id, error in errors.items() if error]
        return Outcome(len(errors), failed, model.loaded.device)

    def extract(
        self, model: WorkerModel, unit: Unit, is_wanted: Callable[[ImageFile], bool] = bool
    ) -> Iterator[tuple[ImageFile, EncodedImage | str]]:
        """Each image with its records, or with why it has none."""
        in_hand, unreadable = deque[ImageFile](), list[tuple[ImageFile, str]]()

        def requests() -> Iterator["Request"]:
            for image, content in unit.read(is_wanted, self.store):
                if isinstance(content, UnreadableImageError):
                    unreadable.append((image, str(content)))
                else:
                    in_hand.append(image)
                    yield (content, unit.boxes[image.id]) if unit.boxes else content

        for outcome in model.supervisor.outcomes(requests()):
            yield in_hand.popleft(), outcome
        yield from unreadable

    def items_written(self) -> int:
        assert self.store is not None
        return _extracted_here.get(self.token) or self._counter(self.store)

    def _load(self, precision: str | None) -> WorkerModel:
        where, recipe = self._found or (None, None)
        if recipe is None or where != _this_process():
            recipe = Recipe.from_settings(self.settings)
        model = WorkerModel(
            recipe, Supervisor(partial(self.load_extractor, recipe, precision), self.isolated), precision
        )
        try:  # A user's own pipeline has no driver to have checked this.
            self.edges.require_suitable(model.fingerprint, recipe.weights.labels)
        except RegionfeatError:
            model.close()
            raise
        return model

    def _join_store(self, store: Path, model: WorkerModel) -> StoreManifest:
        """The first worker to come makes the store, and so settles its one precision for the others."""
        weights, loaded = model.recipe.weights, model.loaded
        if kind_name(store):
            manifest = STORE.read_manifest(store)
        else:
            wanted = StoreManifest(
                complete=False,
                fingerprint=model.fingerprint,
                weights=weights.source,
                precision=loaded.precision,
                dtype=self.settings.dtype,
                feature_width=loaded.feature_width,
                labels=LabelNames(*weights.labels),
            )
            manifest = STORE.create_manifest(store, wanted)
        require_same_recipe(store, manifest, model.recipe, model.fingerprint)
        if not manifest.complete:
            begin_index(store)
        if manifest.precision not in (loaded.precision, model.asked_precision):
            model.close()
            vars(model).update(vars(self._load(manifest.precision)))
        return manifest


def settings_for(store: Path | None, given: Mapping[str, object]) -> ExtractionSettings:
    """What is not `given` is as the store was made, if there is one."""
    if store is None or kind_name(store) != STORE.name:
        return ExtractionSettings().overridden(given)
    manifest = STORE.read_manifest(store)
    return ExtractionSettings.like(manifest.fingerprint, _weights_of(store, manifest), manifest.dtype, given)


def _weights_of(store: Path, manifest: StoreManifest) -> str:
    if manifest.weights is None:
        raise RegionfeatError(f"{store} was imported. Extract into another --out, and `merge` the two")
    return manifest.weights


def require_same_recipe(store: Path, manifest: StoreManifest, recipe: Recipe, fingerprint: Fingerprint) -> None:
    _weights_of(store, manifest)
    precision = manifest.precision if recipe.takes_shortcuts else "fp32"
    recorded = {**to_builtins(manifest.fingerprint), "dtype": manifest.dtype, "precision": manifest.precision}
    given = {**to_builtins(fingerprint), "dtype": recipe.settings.dtype, "precision": precision}
    cure = "Use the same settings, another --out, or --overwrite"
    require_same(recorded, given, f"these settings are not those of {store}", cure)


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()
