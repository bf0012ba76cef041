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
from regionfeat.train.examples import Examples, read_examples
from regionfeat.train.heads import head_class
from regionfeat.train.heads.base import Sizes
from regionfeat.train.settings import Settings
from regionfeat.train.vocabulary import Vocabulary


def inputs_used(settings: Settings, manifest: dict[str, Any]) -> dict[str, Any]:
    """Those facts in a dataset's or a run's manifest that the head's answers depend on."""
    return {} if settings.blind else dict(manifest["fingerprint"])


class Run:
    """The best checkpoint, with its settings and vocabulary."""

    def __init__(self, path: str | os.PathLike[str], device: torch.device) -> None:
        self.path = Path(path)
        self.manifest = RUN.read_manifest(self.path)
        if not (self.path / BEST).exists():
            raise RegionfeatError(f"{self.path} has not finished an epoch; run the same `regionfeat train` again")
        head = head_class(self.manifest["head"])
        self.settings = head.defaults.overridden(self.manifest["settings"])
        self.vocabulary = Vocabulary(**read_json(self.path / VOCABULARY))
        self.sizes = Sizes(**self.manifest["sizes"])
        self.model = head(self.settings, self.sizes)
        load_checkpoint(self.path / BEST, self.model)
        self.model.to(device).eval()

    def examples(self, dataset: Dataset) -> Examples:
        """The dataset in this run's numbers. Refused if it differs in anything that the head uses."""
        expected, found = (inputs_used(self.settings, source.manifest) for source in (self, dataset))
        cure = "Extract and prepare it as the training data was"
        require_same(expected, found, f"{dataset.path} does not suit {self.path}", cure)
        return Examples([dataset], read_examples([dataset]), self.vocabulary, self.settings)
