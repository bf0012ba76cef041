"""Average precision at an IoU of 0.5, as PASCAL VOC has computed it since 2010."""

from typing import NamedTuple

import torch
from detectron2.structures import Instances, pairwise_ioa, pairwise_iou
from torch import Tensor

MATCHING_IOU = 0.5


class Matches(NamedTuple):
    """Detections, each (D,)."""

    classes: Tensor
    scores: Tensor
    correct: Tensor


def match_detections(detections: Instances, truth: Instances, crowds: Instances) -> Matches:
    """One image's. A true box goes to its most confident detection; one inside a crowd of its class is set aside."""
    detections = detections[detections.scores.argsort(descending=True, stable=True)]
    classes, boxes = detections.pred_classes, detections.pred_boxes
    correct = torch.zeros(len(detections), dtype=torch.bool)
    if len(truth):
        overlaps, nearest = (pairwise_iou(boxes, truth.gt_boxes) * (classes[:, None] == truth.gt_classes)).max(dim=1)
        for box in nearest[overlaps >= MATCHING_IOU].unique():
            correct[((nearest == box) & (overlaps >= MATCHING_IOU)).nonzero()[0]] = True
    in_crowd = (pairwise_ioa(crowds.gt_boxes, boxes) >= MATCHING_IOU) & (crowds.gt_classes[:, None] == classes)
    counted = correct | ~in_crowd.any(dim=0)
    return Matches(classes[counted], detections.scores[counted], correct[counted])


def average_precisions(images: list[Matches], true_counts: Tensor) -> Tensor:
    """The area under each class's precision envelope, for the classes that have a true box."""
    classes, scores, correct = (torch.cat(column) for column in zip(*images, strict=True))
    order = scores.argsort(descending=True, stable=True)
    classes, correct = classes[order], correct[order]
    areas = []
    for label in true_counts.nonzero()[:, 0]:
        hits = correct[classes == label]
        precision = hits.cumsum(0) / torch.arange(1, len(hits) + 1)
        envelope = precision.flip(0).cummax(0).values.flip(0)
        areas.append(float(envelope[hits].sum() / true_counts[label]))
    return torch.tensor(areas)
