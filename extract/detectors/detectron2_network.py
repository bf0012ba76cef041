"""The network's definition: detectron2's C4 Faster R-CNN, subclassed where the Caffe original differs."""

import warnings

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.layers import ShapeSpec
from detectron2.modeling import GeneralizedRCNN, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, Res5ROIHeads
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.weights.architecture import Architecture

# Raised by detectron2's anchor generator on every run, about a default that has not changed.
warnings.filterwarnings("ignore", message="torch.meshgrid: in an upcoming release")


class CaffeStem(BasicStem):
    """Pools with no padding and rounds up, where detectron2 pads by one and rounds down."""

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.max_pool2d(functional.relu_(self.conv1(pixels)), 3, stride=2, ceil_mode=True)


class DilatedRes5Heads(Res5ROIHeads):
    """res5 with stride 1 and dilation 2. detectron2 fixes the stride at 2 and ignores RES5_DILATION here."""

    @classmethod
    def _build_res5_block(cls, cfg: CfgNode) -> tuple[nn.Module, int]:
        blocks = ResNet.make_stage(
            BottleneckBlock,
            faster_rcnn.RESNET.depths[faster_rcnn.RES5_STAGE],
            in_channels=faster_rcnn.FEATURE_WIDTH // 2,
            bottleneck_channels=faster_rcnn.FEATURE_WIDTH // 4,
            out_channels=faster_rcnn.FEATURE_WIDTH,
            dilation=2,
            norm=cfg.MODEL.RESNETS.NORM,
        )
        return nn.Sequential(*blocks), faster_rcnn.FEATURE_WIDTH


class AttributePredictor(FastRCNNOutputLayers):
    """Adds the attribute head, which reads a region's feature and the embedding of its class."""

    def __init__(self, cfg: CfgNode, attribute_count: int) -> None:
        super().__init__(cfg, ShapeSpec(channels=faster_rcnn.FEATURE_WIDTH))
        self.cls_embedding = nn.Embedding(self.num_classes + 1, faster_rcnn.CLASS_EMBEDDING_WIDTH)
        self.fc_attr = nn.Linear(
            faster_rcnn.FEATURE_WIDTH + faster_rcnn.CLASS_EMBEDDING_WIDTH, faster_rcnn.ATTRIBUTE_HIDDEN_WIDTH
        )
        self.attr_score = nn.Linear(faster_rcnn.ATTRIBUTE_HIDDEN_WIDTH, attribute_count + 1)

    def attribute_logits(self, features: Tensor, classes: Tensor) -> Tensor:
        joined = torch.cat([features, self.cls_embedding(classes)], dim=1)
        return self.attr_score(functional.relu(self.fc_attr(joined)))


def build_model(labels: Labels, architecture: Architecture) -> GeneralizedRCNN:
    """The untrained network, whose parameter names are the checkpoint's."""
    cfg = get_cfg()
    cfg.MODEL.RESNETS.DEPTH = architecture.depth
    cfg.MODEL.RESNETS.STRIDE_IN_1X1 = architecture.stride_in_1x1
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[64, 128, 256, 512]]
    cfg.MODEL.RPN.CONV_DIMS = [faster_rcnn.RPN_WIDTH]
    cfg.MODEL.RPN.PRE_NMS_TOPK_TEST = faster_rcnn.PROPOSALS_BEFORE_NMS
    cfg.MODEL.RPN.POST_NMS_TOPK_TEST = faster_rcnn.PROPOSALS_AFTER_NMS
    cfg.MODEL.RPN.NMS_THRESH = faster_rcnn.PROPOSAL_NMS_IOU
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(labels.objects)
    cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE = "ROIPool"
    cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION = faster_rcnn.POOLED_SIDE

    backbone = build_resnet_backbone(cfg, ShapeSpec(channels=3))
    backbone.stem = CaffeStem(norm=cfg.MODEL.RESNETS.NORM)
    roi_heads = DilatedRes5Heads(cfg, backbone.output_shape())
    roi_heads.box_predictor = AttributePredictor(cfg, len(labels.attributes))
    return GeneralizedRCNN(
        backbone=backbone,
        proposal_generator=RPN(cfg, backbone.output_shape()),
        roi_heads=roi_heads,
        pixel_mean=faster_rcnn.BGR_MEANS,
        pixel_std=(1.0, 1.0, 1.0),
    )
