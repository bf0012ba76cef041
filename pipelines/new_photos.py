"""Extracting new photos as a run's training images were."""

import os
from typing import TYPE_CHECKING

from regionfeat.data.errors import RegionfeatError, WeightsUnavailableError
from regionfeat.data.fingerprint import require_same
from regionfeat.extract.recipe import GIVEN_BOXES, Recipe
from regionfeat.extract.settings import DEFAULT_REGIONS, ExtractionSettings

if TYPE_CHECKING:
    from regionfeat.pipelines.extractor import Extractor
    from regionfeat.train.run import Run


def extractor_of(run: "Run", weights: str | os.PathLike[str] | None, device: str | None) -> "Extractor":
    from regionfeat.pipelines.extractor import Extractor

    fingerprint, extraction = run.manifest["fingerprint"], run.manifest["extraction"]
    if extraction["weights"] is None:
        raise RegionfeatError(
            f"{run.path} was trained on imported features, so it has no detector for a new photo. "
            "Train on a store from `regionfeat extract`, or use `regionfeat evaluate` on imported images"
        )
    if run.settings.uses_graphs and (source := run.manifest["preparation"]["scene_graphs"]) != "geometric":
        raise RegionfeatError(
            f"{run.path} was trained on {source} scene graphs, which a new photo lacks. "
            "Train on a dataset prepared without --scene-graphs"
        )
    if fingerprint["regions"] == GIVEN_BOXES:
        raise RegionfeatError(
            f"{run.path} was trained on given boxes, which a new photo lacks. "
            "Extract it with --boxes, then use `regionfeat prepare` and `regionfeat evaluate`"
        )
    settings = ExtractionSettings(
        weights or extraction["weights"],
        DEFAULT_REGIONS if "grid" in fingerprint else fingerprint["regions"],
        fingerprint["size"],
        dtype=extraction["dtype"],
        device=device,
        grid=fingerprint.get("grid"),
    )
    cure = "Pass the weights that extracted its training images as --weights"
    try:
        recipe = Recipe.from_settings(settings)
    except WeightsUnavailableError as error:
        if weights:
            raise
        raise WeightsUnavailableError(f"{run.path} needs {settings.weights}, which cannot be had. {cure}") from error
    require_same(fingerprint, recipe.fingerprint(), f"{settings.weights} is not the detector of {run.path}", cure)
    return Extractor.from_recipe(recipe, extraction["precision"])
