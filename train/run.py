"""A trained run, opened for prediction."""

import os
from pathlib import Path
from typing import Any

import torch

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_json
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import RUN
from regionfeat.data.run import BEST, VOCABULARY
from regionfeat.train.checkpoints import load_checkpoint
from regionfeat.train.examples import Examples, Rows, read_examples
from regionfeat.train.heads.base import Sizes
from regionfeat.train.models import model_class
from regionfeat.train.settings import Settings
from regionfeat.train.vocabulary import Vocabulary


def require_suitable(dataset: Dataset, settings: Settings, model: dict[str, Any], name: object) -> None:
    """Refuse a dataset that is stale, or that differs from the manifest `model` in anything that the head uses."""
    if dataset.task != settings.task:
        heads = "topdown-caption" if dataset.task == "captioning" else "topdown"
        raise RegionfeatError(
            f"{dataset.path} is for {dataset.task}, and this head is not; it takes one such as {heads}"
        )
    preparation = dataset.manifest["preparation"]
    if settings.uses_graphs and preparation["parser"] is None:
        raise RegionfeatError(f"this head needs dependency trees; prepare {dataset.path} without --parser none")
    expected, found = (_inputs_used(settings, manifest) for manifest in (model, dataset.manifest))
    require_same(expected, found, f"{dataset.path} does not go with {name}", "Extract and prepare them alike")
    if settings.uses_labels and preparation["scene_graphs"] is None:
        raise RegionfeatError(f"the images of {dataset.path} have no labels; choose another --set attributes")
    if settings.uses_labels or (
        settings.uses_graphs and not settings.blind and preparation["scene_graphs"] != "annotated"
    ):
        dataset.require_current(dataset.store, "graph_checksum")


def _inputs_used(settings: Settings, manifest: dict[str, Any]) -> dict[str, Any]:
    names = ["parser", "walks", "walk_length", *([] if settings.blind else ["scene_graphs", "relation_run"])]
    used = {name: manifest["preparation"].get(name) for name in names} if settings.uses_graphs else {}
    uses_detector = settings.uses_regions or used.get("scene_graphs", "annotated") != "annotated"
    return used | (manifest["fingerprint"] if uses_detector else {})


class Run:
    """The best checkpoint, with its settings and vocabulary."""

    def __init__(self, path: str | os.PathLike[str], device: torch.device) -> None:
        self.path, self.device = Path(path), device
        self.manifest = RUN.read_manifest(self.path)
        if not (self.path / BEST).exists():
            raise RegionfeatError(f"{self.path} has not finished an epoch; run the same `regionfeat train` again")
        head = model_class(self.manifest["head"])
        self.settings = head.defaults.overridden(self.manifest["settings"])
        self.vocabulary = Vocabulary(**read_json(self.path / VOCABULARY))
        self.sizes = Sizes(**self.manifest["sizes"])
        self.model = head(self.settings, self.sizes)
        load_checkpoint(self.path / BEST, self.model)
        self.model.to(device).eval()

    def examples(self, dataset: Dataset, rows: Rows | None = None) -> Examples:
        """The dataset or its `rows` in this run's numbers. Refused if it differs in anything that the head uses."""
        require_suitable(dataset, self.settings, self.manifest, self.path)
        table = read_examples([dataset], self.settings)
        return Examples([dataset], table if rows is None else table.take(rows), self.vocabulary, self.settings)
