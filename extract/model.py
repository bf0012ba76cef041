"""A detector loaded on a device: pixels in, selected regions out."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from regionfeat.data.errors import RegionfeatError, SettingError, UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract.detectors import detr
from regionfeat.extract.detectors import faster_rcnn as visual_genome
from regionfeat.extract.detectors.base import Candidates, Detector
from regionfeat.extract.detectors.grid import GridDetector
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.selection import Selector
from regionfeat.extract.streams import Lanes
from regionfeat.extract.tuned.engine import TunedEngine
from regionfeat.extract.tuned.precision import EXACT, choose_precision
from regionfeat.extract.tuned.res5 import SHRINKAGE
from regionfeat.extract.weights.architecture import PUBLISHED
from regionfeat.extract.weights.checkpoints import load_checkpoint
from regionfeat.extract.weights.finding import DETR, IMAGENET

_SHRINKAGES = (1, 4, 16, 64)


class RegionModel:
    """`precision` is one that a store settled on earlier."""

    def __init__(self, recipe: Recipe, device: torch.device, precision: str | None = None) -> None:
        self.recipe, self.device, self.lanes = recipe, device, Lanes(device)
        try:
            self.precision = EXACT
            if recipe.takes_shortcuts:
                self.precision = self.lanes.run(partial(choose_precision, precision, device, recipe.settings.fast))
            self.detector, self.feature_width = self.lanes.run(self._load)
        except torch.OutOfMemoryError as error:
            raise RegionfeatError(f"{device} has too little free memory for the model; try another --device") from error

    def __call__(self, image_id: str, image: Tensor, boxes: Tensor | None = None) -> Regions:
        """`image` is RGB uint8, (height, width, 3), and any `boxes` lie within it. The result has no scene graph."""
        columns = self.lanes.run(partial(self._in_ever_smaller_pieces, image, boxes))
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
        # From a GPU these go to pinned memory, and the lane's one wait serves them all.
        return {name: column.to("cpu", non_blocking=True) for name, column in columns.items()}

    def _select(self, image: Tensor, boxes: Tensor | None) -> tuple[Candidates, Tensor | slice, Tensor]:
        """The candidates, the rows to keep, and their scores."""
        if boxes is None:
            candidates = self.detector(image)
            if not self.recipe.settings.grid:
                return candidates, *Selector(candidates.boxes, self.recipe.rule).select(candidates.object_probabilities)
        elif isinstance(self.detector, visual_genome.VisualGenomeDetector):
            candidates = self.detector.describe(image, boxes)
        else:
            raise SettingError("boxes can be given only to the Visual Genome network, and not with a grid")
        return candidates, slice(None), candidates.object_probabilities.amax(dim=1)

    def _load(self) -> tuple[Detector, int]:
        """The detector, and its features' width."""
        weights, size, grid = self.recipe.weights, self.recipe.size, self.recipe.settings.grid
        if weights.family == DETR:
            state = load_checkpoint(weights.checkpoint, detr.checkpoint_shapes(weights.labels), self.device)
            return detr.Detr(state, size, self.device), detr.FEATURE_WIDTH
        if weights.family == IMAGENET and grid:
            from regionfeat.extract.detectors.imagenet import ImageNetResNet

            network = ImageNetResNet(weights.checkpoint, weights.side_files[0], size, self.device)
            return GridDetector(network, grid), network.feature_width
        detector = visual_genome.VisualGenomeDetector(self._engine(), self.recipe.rule, size, self.device)
        return GridDetector(detector, grid) if grid else detector, visual_genome.FEATURE_WIDTH

    def _engine(self) -> visual_genome.Engine:
        weights, settings = self.recipe.weights, self.recipe.settings
        architecture = weights.architecture or PUBLISHED
        shapes = visual_genome.checkpoint_shapes(weights.labels, architecture)
        state = load_checkpoint(weights.checkpoint, shapes, self.device)
        if settings.engine == "tuned":
            return TunedEngine(state, self.precision, architecture, fast=settings.fast, dense=bool(settings.grid))
        try:
            from regionfeat.extract.detectors.detectron2_engine import Detectron2Engine
        except ImportError as error:
            raise RegionfeatError(
                f"the detectron2 engine cannot be loaded ({error}). "
                "Install it with `conda install -c conda-forge detectron2`, or leave out --engine"
            ) from error
        return Detectron2Engine(state, weights.labels, architecture, self.device)
