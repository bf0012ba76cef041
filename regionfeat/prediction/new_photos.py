"""Extracting new photos as a run's training images were."""

import os
from typing import TYPE_CHECKING

from regionfeat.data.errors import RegionfeatError, WeightsUnavailableError
from regionfeat.data.manifests.fingerprint import GIVEN_BOXES, require_same
from regionfeat.data.store.graph_origins import GraphOrigin
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.defaults import GEOMETRIC
from regionfeat.graphs.relations.source import RelationSource

if TYPE_CHECKING:
    from regionfeat.extract.image_extractor import ImageExtractor
    from regionfeat.train.run import Run


def extractor_of(
    run: "Run",
    weights: str | os.PathLike[str] | None,
    device: str | None,
    relations: str | os.PathLike[str] | None = None,
) -> "ImageExtractor":
    from regionfeat.extract.image_extractor import ImageExtractor
    from regionfeat.prediction.extractor import scene_graph_maker

    fingerprint, extraction = run.manifest.fingerprint, run.manifest.extraction
    if extraction.weights is None:
        raise RegionfeatError(
            f"{run.path} was trained on imported features, so it has no detector for a new photo. "
            "Train on a store from `regionfeat extract`, or use `regionfeat evaluate` on imported images"
        )
    edges = _edges_of(run, relations)
    if fingerprint.regions == GIVEN_BOXES:
        raise RegionfeatError(
            f"{run.path} was trained on given boxes, which a new photo lacks. "
            "Extract it with --boxes, then use `regionfeat prepare` and `regionfeat evaluate`"
        )
    if fingerprint.best:
        raise RegionfeatError(
            f"{run.path} was trained on the best {fingerprint.best} cells of a grid, which no extraction gives. "
            "Extract a new photo and `select` them, then use `regionfeat prepare` and `regionfeat evaluate`"
        )
    settings = ExtractionSettings.like(
        fingerprint, extraction.weights, extraction.dtype, {"weights": weights, "device": device}
    )
    cure = "Pass the weights that extracted its training images as --weights"
    try:
        recipe = Recipe.from_settings(settings)
    except WeightsUnavailableError as error:
        if weights:
            raise
        raise WeightsUnavailableError(
            f"{run.path} needs {settings.weights}, which cannot be had: {error}. {cure}"
        ) from error
    require_same(fingerprint, recipe.fingerprint(), f"{settings.weights} is not the detector of {run.path}", cure)
    return ImageExtractor(recipe, scene_graph_maker(recipe, edges), extraction.precision)


def _edges_of(run: "Run", relations: str | os.PathLike[str] | None) -> RelationSource:
    preparation = run.manifest.preparation
    needed = GraphOrigin(str(preparation.scene_graphs), preparation.relation_run)
    edges = RelationSource(relations) if relations else RelationSource.of(needed) or RelationSource(GEOMETRIC)
    given = edges.origin
    if given == needed or not run.settings.uses_graphs:
        return edges
    if RelationSource.of(needed):
        raise RegionfeatError(f"{run.path} was trained on scene graphs that are {needed}; leave out --relations")
    if needed.source == "learned":
        raise RegionfeatError(
            f"{run.path} was trained on scene graphs {needed}, not {given}. "
            f"Pass --relations with the relation run whose id, in `regionfeat inspect`, is {needed.run}"
        )
    raise RegionfeatError(
        f"{run.path} was trained on {needed} scene graphs, which a new photo lacks. "
        "Train on a dataset prepared without --scene-graphs"
    )
