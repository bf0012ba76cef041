"""The Visual Genome Faster R-CNN as both engines see it: its constants, its input and its checkpoint."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.data.regions import Labels
from regionfeat.extract.architecture import PUBLISHED, STAGE_DEPTHS, Architecture
from regionfeat.extract.checkpoints import Shapes, biased
from regionfeat.extract.detector import Candidates, resized_shape
from regionfeat.extract.resnet import BlockLayers, Layer, Layout
from regionfeat.extract.selection import find_contenders
from regionfeat.extract.settings import SelectionRule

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
# From proposals, their object logits and a margin of error, to a mask of those that selection could keep.
Contenders = Callable[[Tensor, Tensor, float], Tensor]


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


class NetworkOutput(NamedTuple):
    """One row per proposal. The last column of each set of logits is "background" or "no attribute"."""

    proposals: Tensor  # (R, 4), in the resized image's pixels
    features: Tensor  # (R, 2048)
    object_logits: Tensor  # (R, objects + 1)
    attribute_logits: Tensor  # (R, attributes + 1)


class Engine(Protocol):
    """One implementation of the network."""

    def __call__(self, pixels: Tensor, contenders: Contenders) -> NetworkOutput:
        """Run on resized, mean-subtracted BGR pixels: (1, 3, H, W). Rows that are not contenders may be estimates."""


class VisualGenomeDetector:
    """Feeds an engine as the network was fed in training, and keeps the proposals as the boxes."""

    def __init__(self, engine: Engine, rule: SelectionRule, size: int, device: torch.device) -> None:
        self.engine, self.rule = engine, rule
        self.size, self.device = size, device

    def __call__(self, image: Tensor) -> Candidates:
        height, width = image.shape[:2]
        new_height, new_width = resized_shape(height, width, self.size)
        rgb = image.to(self.device, non_blocking=True)[None].permute(0, 3, 1, 2).float()
        # No antialiasing: OpenCV, which resized the training images, has none.
        rgb = functional.interpolate(rgb, (new_height, new_width), mode="bilinear", align_corners=False)
        ratios, corner = rgb.new_tensor([[width / new_width, height / new_height] * 2, [width, height] * 2])

        def in_original(proposals: Tensor) -> Tensor:
            return torch.minimum(proposals * ratios, corner)

        def contenders(proposals: Tensor, logits: Tensor, margin: float) -> Tensor:
            return find_contenders(in_original(proposals), _probabilities(logits), self.rule, margin)

        output = self.engine(rgb.flip(1) - rgb.new_tensor(BGR_MEANS).view(3, 1, 1), contenders)
        objects, attributes = _probabilities(output.object_logits), _probabilities(output.attribute_logits)
        attributes = attributes if attributes.shape[1] else None
        return Candidates(in_original(output.proposals), output.features, objects, attributes)


def _probabilities(logits: Tensor) -> Tensor:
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
