"""Lets the layers on top of a frozen ResNet learn from standardised inputs, and leaves no trace of it in the network.

ReLU features are all positive and differ widely in scale, so layers that read them learn slowly. Standardising is
affine: it is taken out of each layer's weights before training, and folded back in afterwards.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.train.detector.examples import Example
from regionfeat.train.detector.network import TrainableDetector, load_sample

_IMAGES = 32
_LEAST_SCALE = 0.15  # of the mean deviation, so that a channel that hardly fires is not blown up


@contextmanager
def standardised_inputs(model: TrainableDetector, examples: list[Example]) -> Iterator[None]:
    """Within the block the weights are in other units. A ResNet that trains has no fixed statistics, and is left be."""
    with ExitStack() as stack:
        if model.settings.freeze == "resnet":
            cells, features = _activations(model, examples[:_IMAGES])
            predictor, (mean, scale) = model.roi_heads.box_predictor, _moments(features)
            embedding = (0, faster_rcnn.CLASS_EMBEDDING_WIDTH)
            for layer, *moments in (
                (model.proposal_generator.rpn_head.conv, *_moments(cells)),
                (predictor.cls_score, mean, scale),
                (predictor.bbox_pred, mean, scale),
                (predictor.fc_attr, functional.pad(mean, embedding), functional.pad(scale, embedding, value=1)),
            ):
                stack.enter_context(standardised_layer(layer, *moments))
        yield


@contextmanager
def standardised_layer(layer: nn.Linear | nn.Conv2d, mean: Tensor, scale: Tensor) -> Iterator[None]:
    """The layer computes the same function on both sides of entering, and of leaving."""
    weight, bias = layer.weight.detach(), layer.get_parameter("bias").detach()
    mean, scale = (moment.view(-1, *[1] * (weight.dim() - 2)) for moment in (mean, scale))
    padding = 0
    if isinstance(layer, nn.Conv2d):  # The border's zeros are inputs too, so they are added first.
        padding, layer.padding = int(layer.padding[0]), (0, 0)
    bias += (weight * mean).flatten(1).sum(dim=1)
    weight *= scale
    with layer.register_forward_pre_hook(lambda _, inputs: (functional.pad(inputs[0], [padding] * 4) - mean) / scale):
        yield
    weight /= scale
    bias -= (weight * mean).flatten(1).sum(dim=1)
    if isinstance(layer, nn.Conv2d):
        layer.padding = (padding, padding)


@torch.no_grad()
def _activations(model: TrainableDetector, examples: list[Example]) -> tuple[Tensor, Tensor]:
    """The cells of the feature maps, (N, 1024), and the features of the true boxes and whole images, (R, 2048)."""
    cells, features = [], []
    for example in examples:
        pixels, truth, _ = load_sample(example, model.settings.size)
        boxes = torch.cat([truth.gt_boxes.tensor, torch.tensor([[0, 0, pixels.shape[3], pixels.shape[2]]])])
        with model.autocast():
            feature_map = model.backbone(pixels.to(model.device))["res4"]
        cells.append(feature_map[0].flatten(1).T.float())
        features.append(model.frozen_features(feature_map, boxes.to(model.device), grid=0))
    return torch.cat(cells), torch.cat(features)


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    deviations = rows.std(dim=0, correction=0)
    return rows.mean(dim=0), deviations + (_LEAST_SCALE * deviations.mean()).clamp(min=1e-3)
