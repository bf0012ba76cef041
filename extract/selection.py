"""Which candidates are kept: the rule of the published bottom-up features."""

import math

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.settings import SelectionRule

_FIRST_PAIRS = 1000
_MOST_COMPARED_PAIRS = 20_000
_WIDEST_MARGIN = 50.0


def select_regions(boxes: Tensor, probabilities: Tensor, rule: SelectionRule) -> tuple[Tensor, Tensor]:
    """Return the kept rows and their confidences, in descending confidence."""
    if not probabilities.sum().isfinite():
        raise UnreadableImageError("the detector's scores are not finite")
    if rule.nms_iou is None:
        confidence = probabilities.amax(dim=1)
    else:
        confidence = _confidence_after_nms(boxes, probabilities, rule.nms_iou, rule)
    confidence, rows = confidence.sort(descending=True, stable=True)
    count = min(max(int((confidence >= rule.threshold).sum()), rule.fewest), rule.most)
    return rows[:count], confidence[:count]


def find_contenders(boxes: Tensor, probabilities: Tensor, rule: SelectionRule, margin: float) -> Tensor:
    """A mask of the rows that are kept, or that could be if their log probabilities were off by `margin`."""
    kept, scores = select_regions(boxes, probabilities, rule)
    cut = float(scores[-1]) if len(kept) == rule.most else min(float(scores[-1]), rule.threshold)
    doubt = math.exp(min(margin, _WIDEST_MARGIN))
    rows, classes = (probabilities * doubt >= cut).nonzero(as_tuple=True)
    if rule.nms_iou is not None and len(rows) <= _MOST_COMPARED_PAIRS:
        # A pair is out if a rival is far ahead of it, and has no better rival of its own.
        overlapping = box_iou(_inclusive(boxes), _inclusive(boxes)) > rule.nms_iou
        own, rivals = probabilities[rows, classes][:, None], probabilities.T[classes] * overlapping[rows]  # (pairs, R)
        leads = torch.zeros_like(probabilities, dtype=torch.bool)
        leads[rows, classes] = (rivals <= own).all(dim=1)
        rows = rows[~((rivals > own * doubt) & leads.T[classes]).any(dim=1)]
    return torch.zeros_like(boxes[:, 0], dtype=torch.bool).index_fill_(0, torch.cat([kept, rows]), True)


def _inclusive(boxes: Tensor) -> Tensor:
    """Caffe counts both end pixels. Float64, because batched_nms separates classes by large offsets."""
    return boxes.double() + boxes.new_tensor([0, 0, 1, 1])


def _confidence_after_nms(boxes: Tensor, probabilities: Tensor, iou: float, rule: SelectionRule) -> Tensor:
    """Each box's best probability among the classes where it survives NMS. Exact for all that the rule keeps.

    A (box, class) pair can be suppressed only by a more probable pair, so NMS over the most probable pairs gives
    their true fate. More pairs are taken only while the rest could still change the selection.
    """
    inclusive = _inclusive(boxes)
    pair_count = _FIRST_PAIRS
    while True:
        floor = probabilities.flatten().topk(min(pair_count, probabilities.numel()), sorted=False).values.min()
        # In row order. Small boxes that pool the same cells tie exactly, and the earlier proposal must win.
        rows, classes = (probabilities >= floor).nonzero(as_tuple=True)
        scores = probabilities[rows, classes]
        survivors = batched_nms(inclusive[rows], scores.double(), classes, iou)
        confidence = boxes.new_zeros(len(boxes)).scatter_reduce_(0, rows[survivors], scores[survivors], "amax")
        if pair_count >= probabilities.numel():
            return confidence
        needed = rule.fewest if floor < rule.threshold else rule.most
        if confidence.count_nonzero() >= min(needed, len(boxes)):
            return confidence
        pair_count *= 4
