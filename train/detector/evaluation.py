"""Scores a trained detector, each score beside the floor that it should be judged against."""

import copy
from collections import defaultdict

import numpy as np
import torch
from detectron2.modeling.proposal_generator import StandardRPNHead
from detectron2.structures import Boxes, ImageList, pairwise_iou
from torch import Tensor

from regionfeat.data.io.progress import progress
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.train.detector.examples import NO_LABEL, Example
from regionfeat.train.detector.network import TrainableDetector, load_sample
from regionfeat.train.detector.precision_recall import MATCHING_IOU, average_precisions, match_detections

# The original's evaluation, but for the least score, which keeps NMS over 1,600 classes short.
_NMS_IOU, _MOST_DETECTIONS, _LEAST_SCORE = 0.3, 400, 0.001
_FEW_PROPOSALS = 36


@torch.no_grad()
def evaluate(model: TrainableDetector, examples: list[Example], training: list[Example]) -> dict[str, float | None]:
    """Percentages; None where there is nothing to score. The commonest labels are those of `training`."""
    predictor, res5 = model.eval().roi_heads.box_predictor, model.tuned_res5()
    predictor.test_nms_thresh, predictor.test_topk_per_image = _NMS_IOU, _MOST_DETECTIONS
    predictor.test_score_thresh = _LEAST_SCORE
    untrained = _untrained_rpn(model)
    common_object = _commonest(np.concatenate([example.classes for example in training]))
    common_attribute = _commonest(np.concatenate([example.attributes for example in training]))
    hits: dict[str, list[Tensor]] = defaultdict(list)  # for each score, whether each true box counts towards it
    matches, true_classes = [], []
    for example in progress(examples, "images scored"):
        pixels, truth, crowds = load_sample(example, model.settings.size)
        images = ImageList(pixels.to(model.device), [truth.image_size])
        maps = model.backbone(images.tensor)
        (proposals,), _ = model.proposal_generator(images, maps)
        (guesses,), _ = untrained(images, maps)
        for most in (faster_rcnn.PROPOSALS_AFTER_NMS, _FEW_PROPOSALS):
            for suffix, found in (("", proposals), ("_untrained", guesses)):
                hits[f"recall_{most}{suffix}"].append(_covered(truth.gt_boxes, found.proposal_boxes[:most]))

        proposals = proposals[: model.settings.scored_proposals]
        boxes = torch.cat([proposals.proposal_boxes.tensor, truth.gt_boxes.tensor.to(model.device)])
        proposed, given = res5.crop(maps["res4"], boxes).features().split([len(proposals), len(truth)])
        (detections,), _ = predictor.inference(predictor(proposed), [proposals])
        matches.append(match_detections(detections.to("cpu"), truth, crowds))
        true_classes.append(truth.gt_classes)

        logits = predictor.cls_score(given)
        hits["object_accuracy"].append(logits[:, :-1].argmax(dim=1).cpu() == truth.gt_classes)
        hits["object_accuracy_commonest"].append(truth.gt_classes == common_object)
        described = truth.gt_attributes[:, 0] != NO_LABEL
        labels = truth.gt_attributes[described]
        # As in extraction, the embedding is that of the predicted class.
        attribute_logits = predictor.attribute_logits(given, logits.argmax(dim=1)).cpu()[described, :-1]
        chosen = attribute_logits.argmax(dim=1, keepdim=True) if len(labels) else labels
        hits["attribute_accuracy"].append((labels == chosen).any(dim=1))
        hits["attribute_accuracy_commonest"].append((labels == common_attribute).any(dim=1))

    scores = {name: torch.cat(parts).float().mean() for name, parts in hits.items()}
    counts = torch.cat(true_classes).bincount()
    precisions = average_precisions(matches, counts)
    scores |= {"map50": precisions.mean(), "map50_weighted": (precisions * counts[counts > 0]).sum() / counts.sum()}
    return {name: None if score.isnan() else round(100 * float(score), 2) for name, score in scores.items()}


def _untrained_rpn(model: TrainableDetector) -> torch.nn.Module:
    """The model's anchors and decoding, under a head that is as training from ImageNet first finds it."""
    torch.manual_seed(model.settings.seed)
    rpn = copy.deepcopy(model.proposal_generator)
    width = rpn.rpn_head.conv.in_channels
    rpn.rpn_head = StandardRPNHead(
        in_channels=width, num_anchors=faster_rcnn.ANCHOR_COUNT, conv_dims=[faster_rcnn.RPN_WIDTH]
    )
    return rpn.to(model.device)


def _covered(truth: Boxes, proposals: Boxes) -> Tensor:
    return (pairwise_iou(truth, proposals.to("cpu")) >= MATCHING_IOU).any(dim=1)


def _commonest(labels: np.ndarray) -> int:
    return int(np.bincount(labels[labels != NO_LABEL], minlength=1).argmax())
