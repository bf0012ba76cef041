"""Images to regions with scene graphs, with no store and no Beam."""

import os
from collections.abc import Callable
from typing import Any

from regionfeat.data.regions import Regions, SceneGraph
from regionfeat.extract.image_extractor import ImageExtractor
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS, ExtractionSettings
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.graphs.scene import scene_objects


class Extractor(ImageExtractor):
    """Gives the record that `regionfeat extract` would store, with the file's name for an id, or else "image".

    Args:
        weights: a name, a checkpoint file, or a folder that holds one.
        relations: a run from `train_relations`, whose learned edges replace the geometric ones.
        settings: `regions`, `grid`, `size`, `engine`, `precision`, `fast`, `dtype` and `device`, as for `extract`.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] = VISUAL_GENOME_WEIGHTS,
        *,
        relations: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        checked, source = ExtractionSettings(os.fspath(weights)).overridden(settings), RelationSource(relations)
        recipe = Recipe.from_settings(checked)
        super().__init__(recipe, scene_graph_maker(recipe, source))


def scene_graph_maker(recipe: Recipe, source: RelationSource) -> Callable[[Regions], SceneGraph]:
    if source.origin.run:
        source.require_suitable(recipe.fingerprint(), recipe.weights.labels)
    find_edges, confidence = source.finder(recipe.weights.labels), recipe.weights.family.graph_confidence
    return lambda regions: find_edges(regions, scene_objects(regions, confidence))
