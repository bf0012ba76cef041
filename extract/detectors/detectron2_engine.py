"""Runs the network's definition for inference."""

import torch
from detectron2.structures import Boxes, ImageList
from torch import Tensor

from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.detectron2_network import build_model
from regionfeat.extract.weights.architecture import Architecture


class Detectron2Engine:
    """Runs the definition as it stands: eager, in float32, and with every proposal computed whole."""

    def __init__(
        self, state: faster_rcnn.State, labels: Labels, architecture: Architecture, device: torch.device
    ) -> None:
        model = build_model(labels, architecture)
        model.load_state_dict({name: tensor for name, tensor in state.items() if name != faster_rcnn.ANCHORS})
        # detectron2 does not load anchors, and those it generates differ in order, size and centre.
        model.get_buffer(faster_rcnn.ANCHORS).copy_(state[faster_rcnn.ANCHORS])
        self.model = model.to(device).eval()

    def feature_map(self, pixels: Tensor) -> Tensor:
        return self.model.backbone(pixels.contiguous())["res4"]  # the memory layout that detectron2's loaders give

    def propose(self, feature_map: Tensor, height: int, width: int) -> Tensor:
        sizes = ImageList(feature_map, [(height, width)])  # Its tensor is not read.
        instances, _ = self.model.proposal_generator(sizes, {"res4": feature_map})
        return instances[0].proposal_boxes.tensor

    def pool(self, feature_map: Tensor, boxes: Tensor, contenders: faster_rcnn.Contenders | None) -> Tensor:
        heads = self.model.roi_heads
        return heads.res5(heads.pooler([feature_map], [Boxes(boxes)])).mean(dim=(2, 3))

    def dense(self, feature_map: Tensor) -> Tensor:
        return self.model.roi_heads.res5(feature_map)[:, :, ::2, ::2]

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        predictor = self.model.roi_heads.box_predictor
        object_logits = predictor.cls_score(features)
        return object_logits, predictor.attribute_logits(features, object_logits.argmax(dim=1))
