"""Images to regions with scene graphs, with no store and no Beam."""

import os
from collections.abc import Callable
from typing import Any

from regionfeat.data.regions import Regions, SceneGraph
from regionfeat.extract.image_extractor import ImageExtractor
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS, ExtractionSettings
from regionfeat.graphs.defaults import BUILTIN, GEOMETRIC
from regionfeat.graphs.relations.source import RelationSource


class Extractor(ImageExtractor):
    """Gives the record that `regionfeat extract` would store, with the file's name for an id, or else "image".

    Args:
        weights: a name, a checkpoint file, or a folder that holds one.
        relations: what gives the scene graph its edges: "builtin", "geometric" or a run from `train_relations`.
        settings: `regions`, `grid`, `size`, `engine`, `precision`, `fast`, `dtype` and `device`, as for `extract`.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] = VISUAL_GENOME_WEIGHTS,
        *,
        relations: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        checked, source = (
            ExtractionSettings(os.fspath(weights)).overridden(settings),
            RelationSource(relations or BUILTIN),
        )
        recipe = Recipe.from_settings(checked)
        super().__init__(recipe, scene_graph_maker(recipe, source))


def scene_graph_maker(recipe: Recipe, source: RelationSource) -> Callable[[Regions], SceneGraph]:
    if source.name not in (BUILTIN, GEOMETRIC):  # These suit every detector, which spares hashing its weights.
        source.require_suitable(recipe.fingerprint(), recipe.weights.labels)
    return source.graph_maker(recipe.weights.labels, recipe.weights.family.graph_confidence)
