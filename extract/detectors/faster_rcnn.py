"""The Visual Genome Faster R-CNN as both engines see it: its constants, its input and its checkpoint."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.regions import Labels
from regionfeat.extract.detectors.base import Candidates, Detector, resized_shape
from regionfeat.extract.detectors.resnet import BlockLayers, Layer, Layout
from regionfeat.extract.detectors.scaling import Scaling
from regionfeat.extract.selection import Selector
from regionfeat.extract.settings import SelectionRule
from regionfeat.extract.weights.architecture import PUBLISHED, STAGE_DEPTHS, Architecture
from regionfeat.extract.weights.checkpoints import Shapes, biased

BGR_MEANS = (102.9801, 115.9465, 122.7717)
STRIDE = 16
POOLED_SIDE = 14
ANCHOR_COUNT = 12
RPN_WIDTH = 512
PROPOSALS_BEFORE_NMS = 6000
PROPOSALS_AFTER_NMS = 300
PROPOSAL_NMS_IOU = 0.7
LARGEST_LOG_SCALE = math.log(1000 / 16)
CLASS_EMBEDDING_WIDTH = 256
ATTRIBUTE_HIDDEN_WIDTH = 512
FEATURE_WIDTH = 2048

ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
RPN = "proposal_generator.rpn_head"
PREDICTOR = "roi_heads.box_predictor"

State = Mapping[str, Tensor]
# From the proposals' object probabilities and margins of error, to a mask of those that selection could keep.
Contenders = Callable[[Tensor, Tensor], Tensor]


def _layer(name: str) -> Layer:
    return Layer(name, f"{name}.norm")


def _block_layers(stage: int, index: int) -> BlockLayers:
    owner = ("backbone.res2", "backbone.res3", "backbone.res4", "roi_heads.res5")[stage]
    return BlockLayers(*(_layer(f"{owner}.{index}.{name}") for name in ("conv1", "conv2", "conv3", "shortcut")))


def resnet_layout(architecture: Architecture) -> Layout:
    depths, stem = STAGE_DEPTHS[architecture.depth], _layer("backbone.stem.conv1")
    return Layout(depths, stem, _block_layers, architecture.stride_in_1x1, caffe_pool=True)


RESNET = resnet_layout(PUBLISHED)  # Every architecture has this one's res5.
RES5_STAGE = 3


class Engine(Protocol):
    """One implementation of the network. Boxes are in the resized image's pixels."""

    def feature_map(self, pixels: Tensor) -> Tensor:
        """Resized, mean-subtracted BGR pixels, (1, 3, H, W), to res4's output."""

    def propose(self, feature_map: Tensor, height: int, width: int) -> Tensor:
        """At most 300 boxes, (R, 4), in descending objectness, clipped to the image."""

    def pool(self, feature_map: Tensor, boxes: Tensor, contenders: Contenders | None) -> Tensor:
        """Each box's feature, (R, 2048). Rows that are not contenders may be estimates."""

    def dense(self, feature_map: Tensor) -> Tensor:
        """res5 over the whole map, at every second row and column: (1, 2048, H / 2, W / 2)."""

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Object and attribute logits. Their last columns are "background" and "no attribute"."""


class VisualGenomeDetector(Detector):
    """Feeds an engine as the network was fed in training, and keeps the proposals as the boxes."""

    feature_width = FEATURE_WIDTH

    def __init__(self, engine: Engine, rule: SelectionRule, size: int, device: torch.device) -> None:
        self.engine, self.rule = engine, rule
        self.size, self.device = size, device

    def __call__(self, image: Tensor) -> Candidates:
        feature_map, scaling = self._feature_map(image)
        proposals = self.engine.propose(feature_map, *scaling.resized)
        if not len(proposals):
            raise UnreadableImageError("the detector proposed no regions")
        boxes = scaling.to_original(proposals)
        return self.candidates(boxes, self.engine.pool(feature_map, proposals, Selector(boxes, self.rule).contenders))

    def describe(self, image: Tensor, boxes: Tensor) -> Candidates:
        feature_map, scaling = self._feature_map(image)
        pieces = scaling.to_resized(boxes := boxes.to(self.device)).split(PROPOSALS_AFTER_NMS)
        return self.candidates(boxes, torch.cat([self.engine.pool(feature_map, piece, None) for piece in pieces]))

    def dense_features(self, image: Tensor) -> Tensor:
        return self.engine.dense(self._feature_map(image)[0])[0]

    def candidates(self, boxes: Tensor, features: Tensor) -> Candidates:
        objects, attributes = map(probabilities, self.engine.classify(features))
        return Candidates(boxes, features, objects, attributes if attributes.shape[1] else None)

    def _feature_map(self, image: Tensor) -> tuple[Tensor, Scaling]:
        pixels = network_input(image.to(self.device, non_blocking=True), self.size)
        scaling = Scaling((image.shape[0], image.shape[1]), (pixels.shape[2], pixels.shape[3]), STRIDE)
        return self.engine.feature_map(pixels), scaling


def network_input(image: Tensor, size: int) -> Tensor:
    """RGB uint8, (height, width, 3), to resized BGR less the means, (1, 3, H, W)."""
    shape = resized_shape(image.shape[0], image.shape[1], size)
    # No antialiasing: OpenCV, which resized the training images, has none.
    rgb = functional.interpolate(image[None].permute(0, 3, 1, 2).float(), shape, mode="bilinear", align_corners=False)
    return rgb.flip(1) - _means(rgb.device)


@cache
def _means(device: torch.device) -> Tensor:
    """Kept, since copying them to a GPU waits for it."""
    with torch.inference_mode(False):
        return torch.tensor(BGR_MEANS, device=device).view(3, 1, 1)


def probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(dim=1)[:, :-1]


def checkpoint_shapes(labels: Labels, architecture: Architecture = PUBLISHED) -> Shapes:
    """Every tensor of a checkpoint in the hub's layout."""
    shapes = resnet_layout(architecture).shapes()
    shapes[ANCHORS] = (ANCHOR_COUNT, 4)
    objects, attributes = len(labels.objects), len(labels.attributes)
    shapes |= biased(f"{RPN}.conv", RPN_WIDTH, 1024, 3, 3)
    shapes |= biased(f"{RPN}.objectness_logits", ANCHOR_COUNT, RPN_WIDTH, 1, 1)
    shapes |= biased(f"{RPN}.anchor_deltas", 4 * ANCHOR_COUNT, RPN_WIDTH, 1, 1)
    shapes |= biased(f"{PREDICTOR}.cls_score", objects + 1, FEATURE_WIDTH)
    # Never run, but its shape tells this layout from the one that puts background first.
    shapes |= biased(f"{PREDICTOR}.bbox_pred", 4 * objects, FEATURE_WIDTH)
    shapes[f"{PREDICTOR}.cls_embedding.weight"] = (objects + 1, CLASS_EMBEDDING_WIDTH)
    shapes |= biased(f"{PREDICTOR}.fc_attr", ATTRIBUTE_HIDDEN_WIDTH, FEATURE_WIDTH + CLASS_EMBEDDING_WIDTH)
    shapes |= biased(f"{PREDICTOR}.attr_score", attributes + 1, ATTRIBUTE_HIDDEN_WIDTH)
    return shapes
