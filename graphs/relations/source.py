"""Where scene graphs get their edges: from a relation run, or from the boxes alone."""

import logging
import os
from collections.abc import Callable

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.regions import Labels, Regions, SceneGraph, SceneObject
from regionfeat.data.store.graph_origins import GraphOrigin
from regionfeat.graphs.defaults import GEOMETRIC
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.scene import with_geometric_edges

EdgeFinder = Callable[[Regions, tuple[SceneObject, ...]], SceneGraph]

_LABELS_SHOWN = 5

_log = logging.getLogger(__name__)


class RelationSource:
    """What `--relations` names: a relation run, or the word "geometric". Loads no torch until `finder` is called."""

    def __init__(self, relations: str | os.PathLike[str] | None) -> None:
        self._run = None if relations is None or relations == GEOMETRIC else RelationRun(relations)
        self.origin = GraphOrigin("learned", self._run.id) if self._run else GraphOrigin("geometric", None)

    def require_suitable(self, fingerprint: Fingerprint, labels: Labels) -> None:
        if self._run is None:
            return
        if not labels.objects:
            raise RegionfeatError(
                "relations are predicted from the regions' label names, and these regions have none. "
                "Use a detector that labels them, or import them with --labels DIR"
            )
        self._run.require_detector(fingerprint)

    def finder(self, labels: Labels) -> EdgeFinder:
        if self._run is None:
            return with_geometric_edges
        from regionfeat.graphs.relations.prediction import RelationPredictor

        predictor = RelationPredictor(self._run)
        if unknown := [label for label in dict.fromkeys(labels.objects) if not predictor.knows(label)]:
            counts = f"{len(unknown):,} of the {len(labels.objects):,} labels, such as"
            examples = ", ".join(unknown[:_LABELS_SHOWN])
            _log.warning("%s knows nothing of %s %s, and can go only by their boxes", self._run.path, counts, examples)
        return predictor.with_learned_edges
