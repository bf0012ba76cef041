"""A detector loaded on a device: pixels in, selected regions out."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract import detr, visual_genome
from regionfeat.extract.checkpoints import load_checkpoint
from regionfeat.extract.detector import Detector
from regionfeat.extract.precision import DTYPES, fastest_precision, usable_precisions
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.selection import select_regions
from regionfeat.extract.tuned_engine import TunedEngine
from regionfeat.extract.weights import DETR


class RegionModel:
    """`precision` is one that a store settled on earlier. A device that lacks it computes in float32."""

    def __init__(self, recipe: Recipe, device: torch.device, precision: str | None = None) -> None:
        self.recipe, self.device = recipe, device
        with torch.inference_mode(), self._strict_float32():
            if recipe.may_round and precision is None:
                self.precision = fastest_precision(device)
            else:
                self.precision = precision if recipe.may_round and precision in usable_precisions(device) else "fp32"
            self.detector = self._load()
        self.feature_width = detr.FEATURE_WIDTH if recipe.weights.family == DETR else visual_genome.FEATURE_WIDTH

    def __call__(self, image_id: str, image: Tensor) -> Regions:
        """`image` is RGB uint8, (height, width, 3). The result has no scene graph."""
        with torch.inference_mode(), self._strict_float32():
            candidates = self.detector(image)
            rows, scores = select_regions(candidates, self.recipe.rule)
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

    def _load(self) -> Detector:
        weights, settings = self.recipe.weights, self.recipe.settings
        if weights.family == DETR:
            state = load_checkpoint(weights.checkpoint, detr.checkpoint_shapes(weights.labels), self.device)
            return detr.Detr(state, settings.size, self.device)
        state = load_checkpoint(weights.checkpoint, visual_genome.checkpoint_shapes(weights.labels), self.device)
        return visual_genome.VisualGenomeDetector(self._engine(state), settings.size, self.device)

    def _engine(self, state: visual_genome.State) -> visual_genome.Engine:
        if self.recipe.settings.engine == "tuned":
            return TunedEngine(state, DTYPES[self.precision])
        try:
            from regionfeat.extract.detectron2_engine import Detectron2Engine
        except ImportError as error:
            raise RegionfeatError(
                f"the detectron2 engine cannot be loaded ({error}). "
                "Install it with `conda install -c conda-forge detectron2`, or leave out --engine"
            ) from error
        return Detectron2Engine(state, self.recipe.weights.labels, self.device)

    def _strict_float32(self) -> AbstractContextManager[Any]:
        """cuDNN would otherwise round float32 convolutions to TF32, which moves the proposals."""
        if self.device.type != "cuda":
            return nullcontext()
        return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def _most_probable(probabilities: Tensor) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    scores, ids = probabilities.max(dim=1)
    return ids.int().cpu().numpy(), scores.cpu().numpy()
