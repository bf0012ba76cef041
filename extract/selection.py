"""Which candidates are kept: the rule of the published bottom-up features."""

from torch import Tensor
from torchvision.ops import batched_nms

from regionfeat.extract.detector import Candidates
from regionfeat.extract.settings import SelectionRule

_FIRST_PAIRS = 1000


def select_regions(candidates: Candidates, rule: SelectionRule) -> tuple[Tensor, Tensor]:
    """Return the kept rows and their confidences, in descending confidence."""
    if rule.nms_iou is None:
        confidence = candidates.object_probabilities.amax(dim=1)
    else:
        confidence = _confidence_after_nms(candidates.boxes, candidates.object_probabilities, rule.nms_iou, rule)
    confidence, rows = confidence.sort(descending=True, stable=True)
    count = min(max(int((confidence >= rule.threshold).sum()), rule.fewest), rule.most)
    return rows[:count], confidence[:count]


def _confidence_after_nms(boxes: Tensor, probabilities: Tensor, iou: float, rule: SelectionRule) -> Tensor:
    """Each box's best probability among the classes where it survives NMS. Exact for all that the rule keeps.

    A (box, class) pair can be suppressed only by a more probable pair, so NMS over the most probable pairs gives
    their true fate. More pairs are taken only while the rest could still change the selection.
    """
    # Caffe counts both end pixels. Float64, because batched_nms separates classes by large offsets.
    inclusive = boxes.double() + boxes.new_tensor([0, 0, 1, 1])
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
