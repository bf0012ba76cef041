"""A relation run's manifest, and which regions it suits. Loads no torch, so that a mistake is reported at once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import Fingerprint, require_same_features
from regionfeat.data.manifests.folders import RELATION_RUN
from regionfeat.data.manifests.run_files import require_relation_run_intact

_SELECTION = ("regions", "confidence", "nms_iou", "fast")


def detector_of(fingerprint: Mapping[str, Any]) -> Fingerprint:
    """What decides a box's features, without what decides which boxes there are."""
    return {name: value for name, value in fingerprint.items() if name not in _SELECTION}


class RelationRun:
    """A finished run whose files are intact."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = RELATION_RUN.read_manifest(self.path)
        self.id: str = self.manifest["id"]
        if self.id is None:
            raise RegionfeatError(f"{self.path} is not finished; run the same `regionfeat train-relations` again")
        require_relation_run_intact(self.path, self.id)

    def require_detector(self, fingerprint: Mapping[str, Any]) -> None:
        """A head that was trained with features needs those of the same detector."""
        if detector := self.manifest["detector"]:
            problem = f"{self.path} was trained on another detector's features"
            cure = "Train it with a --store of this detector, or with none"
            require_same_features(detector, detector_of(fingerprint), problem, cure)
