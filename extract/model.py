"""A detector loaded on a device: pixels in, selected regions out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.data.errors import RegionfeatError, SettingError, UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract import detr, visual_genome
from regionfeat.extract.architecture import PUBLISHED
from regionfeat.extract.checkpoints import load_checkpoint
from regionfeat.extract.detector import Candidates, Detector
from regionfeat.extract.grid import GridDetector
from regionfeat.extract.precision import EXACT, fastest_precision, settled_precision
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.res5 import SHRINKAGE
from regionfeat.extract.selection import select_regions
from regionfeat.extract.tuned_engine import TunedEngine
from regionfeat.extract.weights import DETR, IMAGENET

_SHRINKAGES = (1, 4, 16, 64)


class RegionModel:
    """`precision` is one that a store settled on earlier."""

    def __init__(self, recipe: Recipe, device: torch.device, precision: str | None = None) -> None:
        self.recipe, self.device = recipe, device
        with _plain_inference(device):
            if not recipe.takes_shortcuts:
                self.precision = EXACT
            else:
                self.precision = settled_precision(precision, device) if precision else fastest_precision(device)
            try:
                self.detector, self.feature_width = self._load()
            except torch.OutOfMemoryError as error:
                raise RegionfeatError(
                    f"{device} has too little free memory for the model; try another --device"
                ) from error

    def __call__(self, image_id: str, image: Tensor, boxes: Tensor | None = None) -> Regions:
        """`image` is RGB uint8, (height, width, 3), and any `boxes` lie within it. The result has no scene graph."""
        for shrinkage in _SHRINKAGES:
            token = SHRINKAGE.set(shrinkage)
            try:
                return self._regions(image_id, image, boxes)
            except torch.OutOfMemoryError:
                pass  # Its traceback holds the tensors, so the cache is emptied outside.
            finally:
                SHRINKAGE.reset(token)
            torch.cuda.empty_cache()
        raise UnreadableImageError("the GPU ran out of memory, even in the smallest pieces; free some, and run again")

    def _regions(self, image_id: str, image: Tensor, boxes: Tensor | None) -> Regions:
        with _plain_inference(self.device):
            candidates, rows, scores = self._select(image, boxes)
            features = candidates.features[rows].to(getattr(torch, self.recipe.settings.dtype))
            if not features.isfinite().all():
                raise UnreadableImageError(f"its features are not finite in {self.recipe.settings.dtype}")
            object_ids, object_scores = _most_probable(candidates.object_probabilities[rows])
            attributes = candidates.attribute_probabilities
            attribute_ids, attribute_scores = (None, None) if attributes is None else _most_probable(attributes[rows])
        return Regions(
            id=image_id,
            width=image.shape[1],
            height=image.shape[0],
            features=features.cpu().numpy(),
            boxes=candidates.boxes[rows].cpu().numpy(),
            scores=scores.cpu().numpy(),
            object_ids=object_ids,
            object_scores=object_scores,
            attribute_ids=attribute_ids,
            attribute_scores=attribute_scores,
            labels=self.recipe.weights.labels,
        )

    def _select(self, image: Tensor, boxes: Tensor | None) -> tuple[Candidates, Tensor | slice, Tensor]:
        """The candidates, the rows to keep, and their scores."""
        if boxes is None:
            candidates = self.detector(image)
            if not self.recipe.settings.grid:
                return candidates, *select_regions(candidates.boxes, candidates.object_probabilities, self.recipe.rule)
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
            from regionfeat.extract.imagenet import ImageNetResNet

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
            return TunedEngine(state, self.precision, architecture, dense=bool(settings.grid))
        try:
            from regionfeat.extract.detectron2_engine import Detectron2Engine
        except ImportError as error:
            raise RegionfeatError(
                f"the detectron2 engine cannot be loaded ({error}). "
                "Install it with `conda install -c conda-forge detectron2`, or leave out --engine"
            ) from error
        return Detectron2Engine(state, weights.labels, architecture, self.device)


@contextmanager
def _plain_inference(device: torch.device) -> Iterator[None]:
    """Float32 means float32 here, whatever the caller has set. cuDNN's default, TF32, would move the proposals."""
    backends: Any = torch.backends
    switches = [backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value


def _most_probable(probabilities: Tensor) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    scores, ids = probabilities.max(dim=1)
    return ids.int().cpu().numpy(), scores.cpu().numpy()
