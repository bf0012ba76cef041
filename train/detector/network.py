"""The network with its five losses: detectron2's four, and the attributes'."""

from typing import NamedTuple

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor
from torch.nn import functional

from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.detectron2_network import build_model
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.tuned.res5 import ALL_GRIDS, Res5
from regionfeat.extract.weights.architecture import Architecture
from regionfeat.train.detector.examples import NO_LABEL, Example
from regionfeat.train.detector.presets import DetectorSettings

ATTRIBUTE_LOSS_WEIGHT = 0.5
ATTRIBUTE_HEAD = tuple(f"{faster_rcnn.PREDICTOR}.{name}." for name in ("cls_embedding", "fc_attr", "attr_score"))

_FROZEN = {"early": ("backbone.stem.", "backbone.res2."), "resnet": ("backbone.", "roi_heads.res5.")}


class Sample(NamedTuple):
    """An example in the network's own pixels."""

    pixels: Tensor  # (1, 3, H, W)
    truth: Instances  # gt_boxes, gt_classes and gt_attributes
    crowds: Instances  # the same, for boxes round many objects


def load_sample(example: Example, size: int, flip: bool = False) -> Sample:
    image = torch.from_numpy(decode_image(example.path))
    pixels = faster_rcnn.network_input(image, size)
    height, width = pixels.shape[2:]
    drawn_width, drawn_height = example.size or (image.shape[1], image.shape[0])
    boxes = Boxes(torch.from_numpy(example.boxes) * torch.tensor([width / drawn_width, height / drawn_height] * 2))
    boxes.clip((height, width))
    if flip:
        pixels = pixels.flip(3)
        boxes.tensor[:, [0, 2]] = width - boxes.tensor[:, [2, 0]]
    classes, attributes, crowd = map(torch.from_numpy, (example.classes, example.attributes, example.crowd))
    every = Instances((height, width), gt_boxes=boxes, gt_classes=classes.long(), gt_attributes=attributes.long())
    return Sample(pixels, every[boxes.nonempty() & ~crowd], every[boxes.nonempty() & crowd])


def attribute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, averaged over a region's labels and then over regions. One with none is "no attribute".

    `logits` is (R, attributes + 1), and `labels` is (R, 16), padded with NO_LABEL.
    """
    labels = labels.clone()
    labels[labels[:, 0] == NO_LABEL, 0] = logits.shape[1] - 1
    given = labels != NO_LABEL
    surprise = -functional.log_softmax(logits.float(), dim=1).gather(1, labels.clamp(min=0))
    return ((surprise * given).sum(dim=1) / given.sum(dim=1)).sum() / max(len(labels), 1)


class TrainableDetector(GeneralizedRCNN):
    """The inference network's own parts, under the same names, sampled and weighted as in Caffe."""

    def __init__(self, labels: Labels, architecture: Architecture, settings: DetectorSettings) -> None:
        parts = build_model(labels, architecture)
        super().__init__(
            backbone=parts.backbone,
            proposal_generator=parts.proposal_generator,
            roi_heads=parts.roi_heads,
            pixel_mean=faster_rcnn.BGR_MEANS,
            pixel_std=(1.0, 1.0, 1.0),
        )
        self.settings = settings
        self._frozen_res5: Res5 | None = None
        rpn, heads = self.proposal_generator, self.roi_heads
        rpn.batch_size_per_image, rpn.positive_fraction, rpn.smooth_l1_beta = settings.anchors, 0.5, 1 / 9
        rpn.pre_nms_topk[True], rpn.post_nms_topk[True] = 6 * settings.proposals, settings.proposals
        heads.batch_size_per_image, heads.positive_fraction = settings.regions, 0.5
        heads.box_predictor.smooth_l1_beta = 1.0
        # At torch's default scale the embedding drowns the feature, and attributes are guessed from the class alone.
        torch.nn.init.normal_(heads.box_predictor.cls_embedding.weight, std=0.01)
        self.requires_grad_(True).freeze(_FROZEN[settings.freeze])

    def freeze(self, prefixes: tuple[str, ...]) -> None:
        for name, parameter in self.named_parameters():
            if name.startswith(prefixes):
                parameter.requires_grad_(False)

    def trained_parameters(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def checkpoint(self) -> dict[str, Tensor]:
        """Every tensor that extraction needs. detectron2 leaves the anchors out."""
        return {**self.state_dict(), faster_rcnn.ANCHORS: self.get_buffer(faster_rcnn.ANCHORS)}

    def tuned_res5(self) -> Res5:
        """A copy of res5 as it now stands, which is faster and takes no gradient."""
        dtype = torch.bfloat16 if self.settings.precision == "bf16" else torch.float32
        with torch.autocast(self.device.type, enabled=False):
            return Res5(self.state_dict(), dtype, fourier=self.device.type == "cpu")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.settings.precision == "bf16")

    def forward(self, sample: Sample) -> dict[str, Tensor]:
        """The losses on one image. Images are never padded into a batch, since extraction pads none."""
        pixels, truth = sample.pixels.to(self.device), sample.truth.to(self.device)
        predictor = self.roi_heads.box_predictor
        with self.autocast():
            maps = self.backbone(pixels)
            proposals, losses = self.proposal_generator(ImageList(pixels, [truth.image_size]), maps, [truth])
            (regions,) = self.roi_heads.label_and_sample_proposals(proposals, [truth])
            features = self._features(maps["res4"], regions.proposal_boxes).float()  # (R, 2048)
        losses |= predictor.losses(predictor(features), [regions])
        if not predictor.attr_score.weight.requires_grad:
            return losses
        foreground = regions.gt_classes < predictor.num_classes
        labels = regions.gt_attributes[foreground] if len(truth) else truth.gt_attributes
        logits = predictor.attribute_logits(features[foreground], regions.gt_classes[foreground])
        return losses | {"loss_attribute": ATTRIBUTE_LOSS_WEIGHT * attribute_loss(logits, labels)}

    def _features(self, feature_map: Tensor, boxes: Boxes) -> Tensor:
        if self.settings.freeze != "resnet":
            return self.roi_heads.res5(self.roi_heads.pooler([feature_map.float()], [boxes])).mean(dim=(2, 3))
        # A feature is the mean over four grids, so one grid drawn at random is an unbiased estimate of it.
        return self.frozen_features(feature_map, boxes.tensor, grid=int(torch.randint(len(ALL_GRIDS), ())))

    def frozen_features(self, feature_map: Tensor, boxes: Tensor, grid: int) -> Tensor:
        self._frozen_res5 = self._frozen_res5 or self.tuned_res5()
        with torch.autocast(self.device.type, enabled=False):
            return self._frozen_res5.crop(feature_map, boxes).features(grids=(grid,))
