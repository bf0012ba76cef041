"""Extraction as transforms for a Beam pipeline of your own. They run the same job as `regionfeat extract`.

An element is a path, a URL, or a pair of an id and an image file's bytes. Each worker loads the weights once.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from regionfeat.data.errors import SharedIdError
from regionfeat.data.io.files import output_path
from regionfeat.data.manifests.folders import STORE, kind_name
from regionfeat.data.store.gaps import StoreJob, pipeline_gap, pipelines_among, store_gaps, with_gaps
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.index import fold_journal
from regionfeat.data.store.reader import Failure, Store
from regionfeat.data.store.records import decode_regions, decode_scene_graph
from regionfeat.data.store.shards import checksum_of
from regionfeat.extract.images.image_file import ImageFile
from regionfeat.extract.images.sources import single_image
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.defaults import BUILTIN
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.extract.job import ExtractJob, WorkerModel, settings_for
from regionfeat.pipelines.extract.units import Unit
from regionfeat.pipelines.relating import edges_like_those_in
from regionfeat.pipelines.runners.beam_pipeline import beam
from regionfeat.pipelines.runners.job import release_model

Element = str | os.PathLike[str] | tuple[str, bytes]

_IMAGES_AT_ONCE = 32
_IMAGES_A_SHARD = 250  # Their bytes may be in memory together.

_pipeline_tokens: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_have_marked: WeakSet[WorkerModel] = WeakSet()


class Status(NamedTuple):
    """What became of an image that was sent to a store."""

    id: str
    status: Literal["stored", "already stored", "failed"]
    reason: str | None = None  # why it failed


class ExtractRegions(beam.PTransform):  # type: ignore[type-arg]
    """Gives each image's `Regions`, or a `regionfeat.Failure`.

    Args:
        root: ids are paths below this folder. By default, files' names.
        relations: "builtin", "geometric" or a relation run.
        settings: `weights`, `regions`, `size` and the rest, as for `extract`.
    """

    def __init__(
        self,
        *,
        root: str | os.PathLike[str] | None = None,
        relations: str | os.PathLike[str] = BUILTIN,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._job, self._root = ExtractJob(None, ExtractionSettings(**settings), RelationSource(relations)), root

    def expand(self, images: Any) -> Any:
        _join_pipeline(self._job, images.pipeline)
        batches = images | "Batch" >> beam.BatchElements(_IMAGES_AT_ONCE, _IMAGES_AT_ONCE)
        return batches | "Extract" >> beam.FlatMap(_regions, self._job, self._root)


class ExtractToStore(beam.PTransform):  # type: ignore[type-arg]
    """Adds images to a store, which is made if need be, and gives a `Status` for each once the store is finished.

    Args:
        store: a path or URL that every worker can write to.
        root: ids are paths below this folder. By default, files' names.
        relations: "builtin", "geometric" or a relation run.
        settings: `weights`, `regions`, `size` and the rest, as for `extract`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        root: str | os.PathLike[str] | None = None,
        relations: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        path = output_path(store).resolve()
        self._job, self._root = _AddingJob(path, settings_for(path, settings), _edges_for(path, relations)), root

    def expand(self, images: Any) -> Any:
        _join_pipeline(self._job, images.pipeline)
        return (
            images
            | "Batch" >> beam.BatchElements(_IMAGES_A_SHARD, _IMAGES_A_SHARD)
            | "Extract" >> beam.Map(_store, self._job, self._root)
            | "Wait for all" >> beam.GroupByKey()  # Only the statuses are shuffled.
            | "Finish" >> beam.FlatMap(_finish, self._job)
        )


class _AddingJob(ExtractJob):
    """With no driver to hold the store, each worker looks for itself at what is there."""

    store: Path

    def load_model(self) -> WorkerModel:
        STORE.require_unclaimed(self.store)
        model = super().load_model()
        try:
            self.work(model, Unit())
        except BaseException:
            model.close()
            raise
        return model

    def mark_unfinished(self, model: WorkerModel, image_id: str) -> None:
        """Once on each worker."""
        if model not in _have_marked:
            manifest = STORE.read_manifest(self.store)
            STORE.write_manifest(self.store, with_gaps(manifest, {**store_gaps(manifest), **pipeline_gap(image_id)}))
            _have_marked.add(model)


def _edges_for(store: Path, relations: str | os.PathLike[str] | None) -> RelationSource:
    if kind_name(store) != STORE.name:
        return RelationSource(relations or BUILTIN)
    opened = Store(store)
    edges = RelationSource(relations) if relations else edges_like_those_in(opened)
    require_unmixed([*{edges.origin, *graph_origins(opened.index)}], f"{store} and of the new images")
    return edges


def _join_pipeline(job: ExtractJob, pipeline: Any) -> None:
    job.pipeline_token = _pipeline_tokens.setdefault(pipeline, job.token)


def _unit(elements: Iterable[Element], root: str | os.PathLike[str] | None) -> Unit:
    """With an image for each element, even one that is repeated."""
    images, contents = [], {}
    for element in elements:
        if isinstance(element, tuple | list):
            image_id, content = str(element[0]), bytes(element[1])
            images.append(ImageFile(image_id, f"bytes:{image_id}", len(content), checksum_of(content) >> 1))
            contents[image_id] = content
        else:
            images.append(single_image(element, root))
    return Unit(images, contents=contents)


def _distinct(images: Iterable[ImageFile]) -> dict[str, ImageFile]:
    by_id: dict[str, ImageFile] = {}
    for image in images:
        if (first := by_id.setdefault(image.id, image)) != image:
            raise SharedIdError(
                f"two images have the id {first.id}: {first.path} and {image.path}. Give a `root`, or other ids"
            )
    return by_id


def _regions(elements: Any, job: Any, root: Any) -> Any:
    # Ids need not differ where nothing is stored, so within the batch each image goes by its place.
    units = [_unit([element], root) for element in elements]
    images = [unit.images[0]._replace(id=str(place)) for place, unit in enumerate(units)]
    contents = {str(place): content for place, unit in enumerate(units) for content in unit.contents.values()}
    with job.loaded() as model:
        outcomes = {image.id: outcome for image, outcome in job.extract(model, Unit(images, contents=contents))}
    for place, unit in enumerate(units):
        image_id, outcome = unit.images[0].id, outcomes[str(place)]
        if isinstance(outcome, str):
            yield Failure(image_id, outcome)
        else:
            graph = decode_scene_graph(outcome.graph) if outcome.graph else None
            yield decode_regions(bytearray(outcome.regions), image_id, model.recipe.weights.labels, graph)


def _store(elements: Any, job: Any, root: Any) -> Any:
    unit = _unit(elements, root)
    with job.loaded() as model:
        pending = list(filter(model.holdings(job.store).lacks, _distinct(unit.images).values()))
        job.mark_unfinished(model, unit.images[-1].id)
        failed = job.work(model, unit._replace(images=pending)).failed
    statuses = {image.id: Status(image.id, "already stored") for image in unit.images}
    statuses |= {image.id: Status(image.id, "stored") for image in pending}
    statuses |= {image_id: Status(image_id, "failed", reason) for image_id, reason in failed}
    return "all", [(image, statuses[image.id]) for image in unit.images]


def _finish(group: Any, job: Any) -> Any:
    batches = list(group[1])
    images = _distinct(image for batch in batches for image, _ in batch)
    with STORE.claim(job.store) as manifest:
        assert manifest is not None
        fold_journal(job.store)
        StoreJob(job.store, Store(job.store).entries["id"].to_pylist()).end(manifest, pipelines_among(manifest, images))
    release_model()
    return [status for batch in batches for _, status in batch]
