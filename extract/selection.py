"""Which candidates are kept: the rule of the published bottom-up features."""

from functools import cached_property

import torch
from torch import Tensor

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.settings import SelectionRule

_ROUNDS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 6}  # Looking at a value waits for a GPU.
_MOST_COMPARED_PAIRS = 20_000


class Selector:
    """Applies a rule to one image's boxes, (R, 4), given their object probabilities, (R, classes)."""

    def __init__(self, boxes: Tensor, rule: SelectionRule) -> None:
        self.boxes, self.rule = boxes, rule

    @cached_property
    def overlapping(self) -> Tensor | None:
        """(R, R), or None if the rule has no NMS."""
        return None if self.rule.nms_iou is None else _inclusive_iou(self.boxes) > self.rule.nms_iou

    def select(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """The kept rows and their confidences, in descending confidence."""
        return self._kept(self._surviving(probabilities))

    def contenders(self, probabilities: Tensor, margins: Tensor) -> Tensor:
        """A mask of the rows that are kept, or that could be if their log odds were off by `margins`, (R,)."""
        kept, scores = self._kept(surviving := self._surviving(probabilities))
        cut = scores[-1] if len(kept) == self.rule.most else scores[-1].clamp(max=self.rule.threshold)
        floors = (log_odds(cut) - margins).sigmoid()
        rows, classes = (probabilities >= floors[:, None]).nonzero(as_tuple=True)
        if self.overlapping is not None and len(rows) <= _MOST_COMPARED_PAIRS:
            # A pair is out while a rival that survives is far ahead of it.
            leads = log_odds(surviving.T[classes]) - log_odds(probabilities[rows, classes, None])  # (pairs, R)
            rows = rows[~((leads > torch.hypot(margins[rows, None], margins)) & self.overlapping[rows]).any(dim=1)]
        return torch.zeros_like(margins, dtype=torch.bool).index_fill_(0, torch.cat([kept, rows]), True)

    def _kept(self, surviving: Tensor) -> tuple[Tensor, Tensor]:
        confidence, rows = surviving.amax(dim=1).sort(descending=True, stable=True)
        confident, finite = torch.stack(
            [(confidence >= self.rule.threshold).sum(), confidence.sum().isfinite()]
        ).tolist()
        if not finite:
            raise UnreadableImageError("the detector's scores are not finite")
        count = min(max(confident, self.rule.fewest), self.rule.most)
        return rows[:count], confidence[:count]

    def _surviving(self, probabilities: Tensor) -> Tensor:
        """The probabilities, with 0 where a class's NMS drops the box. Exact for all that the rule keeps.

        All classes go at once: in a round, each keeps its best remaining box and drops those that overlap it.
        A class leaves when nothing that remains of it could change the selection.
        """
        if self.overlapping is None:
            return probabilities
        remaining = probabilities.T.clone(memory_format=torch.contiguous_format)  # (classes, R)
        surviving, classes = torch.zeros_like(probabilities), torch.arange(len(remaining), device=remaining.device)
        fewest, most = (min(count, len(surviving)) for count in self.rule[:2])
        while len(remaining):
            for _ in range(_ROUNDS_BETWEEN_LOOKS[remaining.device.type]):
                # Small boxes that pool the same cells tie exactly. `max` takes the earlier proposal, as Caffe does.
                best, rows = remaining.max(dim=1)
                surviving[rows, classes] += best
                remaining.masked_fill_(self.overlapping[rows], 0)
            ranked = surviving.amax(dim=1).topk(most).values
            cut = ranked[most - 1].maximum(ranked[fewest - 1].clamp(max=self.rule.threshold))
            (staying,) = ((best >= cut) & (best > 0)).nonzero(as_tuple=True)
            remaining, classes = remaining[staying], classes[staying]
        return surviving


def log_odds(probabilities: Tensor) -> Tensor:
    """Errors are about the same size everywhere on this scale, which they are not near a probability of 1."""
    return probabilities.clamp(min=1e-30).log() - (1 - probabilities).clamp(min=1e-6).log()


def _inclusive_iou(boxes: Tensor) -> Tensor:
    """Caffe counts both end pixels."""
    lows, highs = boxes[:, :2].double(), boxes[:, 2:].double() + 1
    sides = (torch.minimum(highs[:, None], highs) - torch.maximum(lows[:, None], lows)).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]  # `prod` needs CUDA's runtime compiler, which fails on cards newer than it.
    areas = shared.diagonal()
    return (shared / (areas[:, None] + areas - shared)).fill_diagonal_(1)
