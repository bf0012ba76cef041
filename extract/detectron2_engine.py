"""Runs the network's definition for inference."""

import torch
from detectron2.structures import ImageList
from torch import Tensor

from regionfeat.data.regions import Labels
from regionfeat.extract import visual_genome as vg
from regionfeat.extract.architecture import Architecture
from regionfeat.extract.detectron2_network import build_model


class Detectron2Engine:
    """Runs the definition as it stands: eager, in float32, and with every proposal computed whole."""

    def __init__(self, state: vg.State, labels: Labels, architecture: Architecture, device: torch.device) -> None:
        model = build_model(labels, architecture)
        model.load_state_dict({name: tensor for name, tensor in state.items() if name != vg.ANCHORS})
        # detectron2 does not load anchors, and those it generates differ in order, size and centre.
        model.get_buffer(vg.ANCHORS).copy_(state[vg.ANCHORS])
        self.model = model.to(device).eval()

    def __call__(self, pixels: Tensor, contenders: vg.Contenders) -> vg.NetworkOutput:
        pixels = pixels.contiguous()  # the memory layout that detectron2's own loaders give
        maps = self.model.backbone(pixels)
        instances, _ = self.model.proposal_generator(ImageList(pixels, [(pixels.shape[2], pixels.shape[3])]), maps)
        proposals = instances[0].proposal_boxes
        heads = self.model.roi_heads
        features = heads.res5(heads.pooler([maps["res4"]], [proposals])).mean(dim=(2, 3))
        object_logits = heads.box_predictor.cls_score(features)
        attribute_logits = heads.box_predictor.attribute_logits(features, object_logits.argmax(dim=1))
        return vg.NetworkOutput(proposals.tensor, features, object_logits, attribute_logits)
