"""A detector loaded on a device: pixels in, selected regions out."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract.detectors.base import Candidates
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.selection import Selector
from regionfeat.extract.streams import Streams
from regionfeat.extract.tuned.precision import EXACT, choose_precision
from regionfeat.extract.tuned.res5 import SHRINKAGE

_SHRINKAGES = (1, 4, 16, 64)


class RegionModel:
    """`precision` is one that a store settled on earlier."""

    def __init__(self, recipe: Recipe, device: torch.device, precision: str | None = None) -> None:
        self.recipe, self.device, self.streams = recipe, device, Streams(device)
        try:
            self.precision = EXACT
            if recipe.takes_shortcuts:
                self.precision = self.streams.run(partial(choose_precision, precision, device, recipe.settings.fast))
            self.detector = self.streams.run(partial(recipe.weights.family.load, recipe, device, self.precision))
        except torch.OutOfMemoryError as error:
            raise RegionfeatError(f"{device} has too little free memory for the model; try another --device") from error

    def __call__(self, image_id: str, image: Tensor, boxes: Tensor | None = None) -> Regions:
        """`image` is RGB uint8, (height, width, 3), and any `boxes` lie within it. The result has no scene graph."""
        columns = self.streams.run(partial(self._in_ever_smaller_pieces, image, boxes))
        if not columns.pop("finite"):
            raise UnreadableImageError(f"its features are not finite in {self.recipe.settings.dtype}")
        arrays: dict[str, Any] = {name: column.numpy().copy() for name, column in columns.items()}
        return Regions(image_id, image.shape[1], image.shape[0], **arrays, labels=self.recipe.weights.labels)

    def _in_ever_smaller_pieces(self, image: Tensor, boxes: Tensor | None) -> dict[str, Tensor]:
        for shrinkage in _SHRINKAGES:
            token = SHRINKAGE.set(shrinkage)
            try:
                return self._columns(image, boxes)
            except torch.OutOfMemoryError:
                pass  # Its traceback holds the tensors, so the cache is emptied outside.
            finally:
                SHRINKAGE.reset(token)
            torch.cuda.empty_cache()
        raise UnreadableImageError("the GPU ran out of memory, even in the smallest pieces; free some, and run again")

    def _columns(self, image: Tensor, boxes: Tensor | None) -> dict[str, Tensor]:
        candidates, rows, scores = self._select(image, boxes)
        features = candidates.features[rows].to(getattr(torch, self.recipe.settings.dtype))
        columns = {
            "features": features,
            "finite": features.isfinite().all(),
            "boxes": candidates.boxes[rows],
            "scores": scores,
        }
        kinds = {"object": candidates.object_probabilities, "attribute": candidates.attribute_probabilities}
        for kind, probabilities in kinds.items():
            if probabilities is not None:
                columns[f"{kind}_scores"], ids = probabilities[rows].max(dim=1)
                columns[f"{kind}_ids"] = ids.int()
        # From a GPU these go to pinned memory, and the stream's one wait serves them all.
        return {name: column.to("cpu", non_blocking=True) for name, column in columns.items()}

    def _select(self, image: Tensor, boxes: Tensor | None) -> tuple[Candidates, Tensor | slice, Tensor]:
        """The candidates, the rows to keep, and their scores."""
        if boxes is None:
            candidates = self.detector(image)
            if not self.recipe.settings.grid:
                return candidates, *Selector(candidates.boxes, self.recipe.rule).select(candidates.object_probabilities)
        else:
            candidates = self.detector.describe(image, boxes)
        return candidates, slice(None), candidates.object_probabilities.amax(dim=1)
