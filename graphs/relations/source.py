"""Where scene graphs get their edges: from a relation run, or from the boxes alone."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.regions import Labels, Regions, SceneGraph
from regionfeat.data.store.graph_origins import GraphOrigin
from regionfeat.graphs.defaults import BUILTIN, GEOMETRIC
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.scene import geometric_scene_graph, scene_objects

GraphMaker = Callable[[Regions], SceneGraph]

_BUILTIN_RUN = Path(__file__).with_name(BUILTIN)
_LABELS_SHOWN = 5

_log = logging.getLogger(__name__)


class RelationSource:
    """What `--relations` names: "builtin", "geometric" or a relation run. Loads no torch before `graph_maker`."""

    def __init__(self, relations: str | os.PathLike[str]) -> None:
        self._run = None if relations == GEOMETRIC else RelationRun(_BUILTIN_RUN if relations == BUILTIN else relations)
        self.name = os.fspath(relations)
        self.origin = GraphOrigin("learned", self._run.id) if self._run else GraphOrigin("geometric", None)

    @classmethod
    def of(cls, origin: GraphOrigin) -> "RelationSource | None":
        """The one that gave such graphs, unless that was a run of the user's."""
        source = cls(GEOMETRIC if origin.source == "geometric" else BUILTIN)
        return source if source.origin == origin else None

    @classmethod
    def usual(cls, labels: Labels) -> "RelationSource":
        return cls(BUILTIN if labels.objects else GEOMETRIC)

    def require_suitable(self, fingerprint: Fingerprint, labels: Labels) -> None:
        if self._run is None:
            return
        if not labels.objects:
            raise RegionfeatError(
                "relations are predicted from the regions' label names, and these regions have none. "
                "Use a detector that labels them, or import them with --labels DIR"
            )
        self._run.require_detector(fingerprint)

    def graph_maker(self, labels: Labels, confidence: float) -> GraphMaker:
        """Regions whose score reaches `confidence` are the objects."""
        if self._run is None:
            return partial(geometric_scene_graph, confidence=confidence)
        from regionfeat.graphs.relations.prediction import RelationPredictor

        predictor = RelationPredictor(self._run)
        unknown = [label for label in dict.fromkeys(labels.objects) if not predictor.knows(label)]
        if len(unknown) > (len(labels.objects) // 10 if self.name == BUILTIN else 0):
            counts = (
                f"{len(unknown):,} of the {len(labels.objects):,} labels, such as {', '.join(unknown[:_LABELS_SHOWN])}"
            )
            _log.warning("The relation head %s knows nothing of %s, and can go only by their boxes", self.name, counts)
        return lambda regions: predictor.with_learned_edges(regions, scene_objects(regions, confidence))
