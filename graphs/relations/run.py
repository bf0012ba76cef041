"""A relation run's manifest, and which regions it suits. Loads no torch, so that a mistake is reported at once."""

import os
from pathlib import Path

from regionfeat.data.manifests.fingerprint import Fingerprint, require_same_features
from regionfeat.data.manifests.folders import RELATION_RUN
from regionfeat.data.manifests.run_files import BEST, VOCABULARY, require_relation_run_intact


class RelationRun:
    """A finished run whose files are intact. It holds them, so that it can be sent to workers."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = RELATION_RUN.read_complete(self.path)
        self.id = self.manifest.id
        require_relation_run_intact(self.path, self.id)
        self.weights, self.vocabulary = ((self.path / name).read_bytes() for name in (BEST, VOCABULARY))

    def require_detector(self, fingerprint: Fingerprint) -> None:
        """A head that was trained with features needs those of the same detector."""
        if detector := self.manifest.detector:
            problem = f"{self.path} was trained on another detector's features"
            cure = "Train it with a --store of this detector, or with none"
            require_same_features(detector, fingerprint.without_selection(), problem, cure)
