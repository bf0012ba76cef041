"""A trained run, opened for prediction."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property

import torch

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.locations import follow_reference, local_path
from regionfeat.data.io.tables import read_table
from regionfeat.data.manifests.fingerprint import require_same, require_same_features
from regionfeat.data.manifests.folders import RUN
from regionfeat.data.manifests.run_files import BEST, PHOTOS, run_gaps
from regionfeat.data.manifests.schemas import DatasetManifest, Preparation, RunManifest
from regionfeat.data.manifests.vocabulary import read_vocabulary
from regionfeat.train.engine.checkpoints import load_weights
from regionfeat.train.inputs.examples import Examples, read_examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import hold_out, photos_of
from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.models import model_class_of
from regionfeat.train.settings import HeadChoices, Settings

_log = logging.getLogger(__name__)


def require_suitable(
    dataset: Dataset, settings: Settings, model: RunManifest | DatasetManifest, name: object, feature_width: int
) -> None:
    """Refuse a dataset that is stale, or that differs from the manifest `model` in anything that the head uses."""
    if dataset.task != settings.task:
        heads = "topdown-caption" if dataset.task == "captioning" else "topdown"
        raise RegionfeatError(
            f"{dataset.path} is for {dataset.task}, and this head is not; it takes one such as {heads}"
        )
    preparation = dataset.manifest.preparation
    if settings.uses_graphs and preparation.parser is None:
        raise RegionfeatError(f"this head needs dependency trees; prepare {dataset.path} without --parser none")
    problem, cure = f"{dataset.path} does not go with {name}", "Extract and prepare them alike"
    expected, found = (_preparation_used(settings, used) for used in (model.preparation, preparation))
    require_same(expected, found, problem, cure)
    if settings.uses_regions or found.get("scene_graphs", "annotated") != "annotated":
        require_same_features(model.fingerprint, dataset.manifest.fingerprint, problem, cure)
    if settings.uses_regions:  # Features of one name may still differ.
        require_same({"feature width": feature_width}, {"feature width": dataset.store.feature_width}, problem, cure)
    if settings.names_regions and not dataset.store.labels.objects:
        raise RegionfeatError(
            f"this head reads the regions' labels, and the store of {dataset.path} names none; "
            "import it with its labels, or train a new run with --set labels=false"
        )
    if settings.uses_labels and preparation.scene_graphs is None:
        raise RegionfeatError(f"the images of {dataset.path} have no labels; choose another --set attributes")
    if settings.uses_labels or (
        settings.uses_graphs and not settings.blind and preparation.scene_graphs != "annotated"
    ):
        dataset.require_current(dataset.store, "graph_checksum")


def _preparation_used(settings: Settings, preparation: Preparation) -> dict[str, object]:
    if not settings.uses_graphs:
        return {}
    trees: dict[str, object] = {
        "parser": preparation.parser,
        "walks": preparation.walks,
        "walk_length": preparation.walk_length,
    }
    return (
        trees
        if settings.blind
        else trees | {"scene_graphs": preparation.scene_graphs, "relation_run": preparation.relation_run}
    )


class Run:
    """The best checkpoint, with its settings and vocabulary. `head` is needed for a user's own."""

    def __init__(self, path: str | os.PathLike[str], device: torch.device, head: HeadChoices = None) -> None:
        self.path, self.device = local_path(path, "a run"), device
        self.manifest = RUN.read_manifest(self.path)
        if not (self.path / BEST).exists():
            raise RegionfeatError(f"{self.path} has not finished an epoch; run the same `regionfeat train` again")
        self.head = model_class_of(self.path, self.manifest, head)
        self.settings = self.head.build.defaults.restored(self.manifest.settings)
        self.vocabulary = Vocabulary(*read_vocabulary(self.path, self.manifest))
        self.sizes = self.manifest.sizes
        self.model = self.head.build(self.settings, self.sizes)
        load_weights(self.path / BEST, self.model.state_dict(), checksum_required=not self.manifest.begun_in_version_1)
        self.model.to(device).eval()

    def gaps(self) -> list[str]:
        """Why the run is not all that was asked for, if it is not."""
        return [f"{self.path.resolve().name}: {reason}" for reason in run_gaps(self.path, self.manifest)]

    def warn_of_gaps(self) -> None:
        for gap in self.gaps():
            _log.warning("Partial: %s", gap)

    @cached_property
    def photos(self) -> set[str] | None:
        """The names of those that it was trained on. Version 1 kept none, so it needs its datasets to say."""
        if not self.manifest.begun_in_version_1:
            return set(read_table(self.path / PHOTOS)["name"].to_pylist()) if (self.path / PHOTOS).exists() else None
        try:
            sources = self.training_datasets()
        except RegionfeatError:
            return None
        table = read_examples(sources, self.settings)
        return photos_of(
            table if self.manifest.validation_data else hold_out(table, sources, self.settings)[0], sources
        )

    def training_datasets(self) -> list[Dataset]:
        return self._datasets(self.manifest.datasets.training, self.manifest.training_data)

    def validation_dataset(self) -> Dataset:
        """The one that it was given, or else the one whose images were held out."""
        paths, manifest = self.manifest.datasets, self.manifest
        return self._datasets(
            (paths.validation or paths.training)[:1], (manifest.validation_data or manifest.training_data)[:1]
        )[0]

    def _datasets(self, paths: Sequence[str], identities: Sequence[str]) -> list[Dataset]:
        datasets = [Dataset(follow_reference(path, self.path)) for path in paths]
        for dataset, identity in zip(datasets, identities, strict=True):
            if dataset.digest() != identity:
                raise RegionfeatError(f"{dataset.path} has been prepared otherwise since {self.path} was trained")
        return datasets

    def require_suitable(self, dataset: Dataset) -> None:
        require_suitable(dataset, self.settings, self.manifest, self.path, self.sizes.features)

    def examples(self, dataset: Dataset, rows: Rows | None = None) -> Examples:
        """The dataset or its `rows` in this run's numbers. Refused if it differs in anything that the head uses."""
        self.require_suitable(dataset)
        table = read_examples([dataset], self.settings, self.vocabulary.tokeniser)
        return Examples([dataset], table if rows is None else table.take(rows), self.vocabulary, self.settings)
