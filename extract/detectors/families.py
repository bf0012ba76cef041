"""All that differs between kinds of detector, once `weights/finding.py` has told which kind some weights are.

Each loads its network only when asked, so this loads no torch.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.extract.weights.architecture import PUBLISHED

if TYPE_CHECKING:
    import torch

    from regionfeat.extract.detectors.base import Detector
    from regionfeat.extract.detectors.faster_rcnn import Engine
    from regionfeat.extract.recipe import Recipe
    from regionfeat.extract.tuned.precision import Precision


class Family(ABC):
    name: str
    preprocessing: str
    classifier: str  # the checkpoint's layer from a feature to its classes
    has_background = True  # as that layer's last class
    candidates: int = 0
    nms_iou: float | None = None
    graph_confidence = 0.2  # a region under this stays out of the scene graph
    size = 600  # the short side, unless the user or the weights say otherwise
    has_engines = False  # whether --engine, --precision and --fast apply

    def check(self, settings: ExtractionSettings) -> None:  # noqa: B027 - one family takes every setting
        """Refuse settings that this kind of network cannot serve."""

    @abstractmethod
    def load(self, recipe: "Recipe", device: "torch.device", precision: "Precision") -> "Detector": ...


class FasterRcnn(Family):
    name, preprocessing = "visual-genome-frcnn", "BGR 0-255 less Caffe's means, bilinear"
    candidates, nms_iou, has_engines = 300, 0.3, True
    classifier = "roi_heads.box_predictor.cls_score"

    def load(self, recipe: "Recipe", device: "torch.device", precision: "Precision") -> "Detector":
        from regionfeat.extract.detectors.faster_rcnn import VisualGenomeDetector
        from regionfeat.extract.detectors.grid import GridDetector

        detector = VisualGenomeDetector(self._engine(recipe, device, precision), recipe.rule, recipe.size, device)
        return GridDetector(detector, recipe.settings.grid) if recipe.settings.grid else detector

    def _engine(self, recipe: "Recipe", device: "torch.device", precision: "Precision") -> "Engine":
        from regionfeat.extract.detectors.faster_rcnn import checkpoint_shapes
        from regionfeat.extract.tuned.engine import TunedEngine
        from regionfeat.extract.weights.checkpoints import load_checkpoint

        weights, settings, architecture = recipe.weights, recipe.settings, recipe.weights.architecture or PUBLISHED
        state = load_checkpoint(weights.checkpoint, checkpoint_shapes(weights.labels, architecture), device)
        if settings.engine == "tuned":
            return TunedEngine(state, precision, architecture, fast=settings.fast, dense=bool(settings.grid))
        try:
            from regionfeat.extract.detectors.detectron2_engine import Detectron2Engine
        except ImportError as error:
            raise RegionfeatError(
                f"the detectron2 engine cannot be loaded ({error}). "
                "`make env DETECTRON2=1` builds .env-detectron2, which has it; or leave out --engine"
            ) from error
        return Detectron2Engine(state, weights.labels, architecture, device)


class DetrFamily(Family):
    name, preprocessing = "detr", "RGB standardised as ImageNet, antialiased bilinear"
    candidates, graph_confidence = 100, 0.5  # It needs no NMS, but its weaker queries mostly repeat better ones.
    classifier = "class_labels_classifier"

    def check(self, settings: ExtractionSettings) -> None:
        if settings.grid or settings.given_boxes:
            raise SettingError("DETR's regions are its own queries; --grid and --boxes need other --weights")

    def load(self, recipe: "Recipe", device: "torch.device", precision: "Precision") -> "Detector":
        from regionfeat.extract.detectors.detr import Detr, checkpoint_shapes
        from regionfeat.extract.weights.checkpoints import load_checkpoint

        weights = recipe.weights
        return Detr(load_checkpoint(weights.checkpoint, checkpoint_shapes(weights.labels), device), recipe.size, device)


class ImageNetClassifier(Family):
    name, preprocessing = "imagenet-resnet", "RGB standardised as its config says, antialiased bicubic"
    size = 448  # as in the co-attention paper
    classifier, has_background = "fc", False

    def check(self, settings: ExtractionSettings) -> None:
        if not settings.grid:
            raise SettingError(f"{settings.weights} is a classifier, which finds no regions; add --grid 7")

    def load(self, recipe: "Recipe", device: "torch.device", precision: "Precision") -> "Detector":
        from regionfeat.extract.detectors.grid import GridDetector
        from regionfeat.extract.detectors.imagenet import ImageNetResNet

        network = ImageNetResNet(recipe.weights.checkpoint, recipe.weights.side_files[0], recipe.size, device)
        return GridDetector(network, recipe.settings.grid or 1)


VISUAL_GENOME, DETR, IMAGENET = FasterRcnn(), DetrFamily(), ImageNetClassifier()
FAMILIES = {family.name: family for family in (VISUAL_GENOME, DETR, IMAGENET)}
