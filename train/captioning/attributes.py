"""An image's attribute words, for semantic attention: by the paper's three predictors, or the detector's labels.

No image's own captions may reach its attributes, or the captioner would learn to copy them. So images fall into folds
by their features' bits, and an image's attributes come only from the other folds. That holds for any image, trained on
or new, and needs no list of them.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import PADDING, UNKNOWN, Batch
from regionfeat.train.captioning.layers import mean_region
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.optimizers import Optimizer
from regionfeat.train.engine.schedules import Schedule
from regionfeat.train.heads.layers import unit_scale

Predictor = Literal["regions", "ranking", "neighbours", "labels"]

FOLDS = 5  # odd, since features that were float16 end in zero bits
MOST_CANDIDATES = 1000

_MOST_NEIGHBOURS_KEPT = 20_000
_NEIGHBOURS = 30
_SAME_PHOTO = 0.9999  # the cosine of one photo's mean region, extracted twice
_PASSES = 8
_LEARNING_RATE = 2e-3


class WordBatches(NamedTuple):
    """Training images in shuffled order, each with its captions' words: (I, W)."""

    steps: int
    batches: Iterator[tuple[Batch, Tensor]]


def folds_of(batch: Batch) -> Tensor:
    """(I,). Neither padding nor the regions' order changes it."""
    bits = batch.regions.float().abs().view(torch.int32)
    return (bits.sum(dim=2) * batch.region_mask).sum(dim=1) % FOLDS


class Attributes(nn.Module):
    """Gives (I, A) word numbers, best first and padded. It has only buffers, which the captioner's loss spares."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def fit(self, candidates: Tensor, read: Callable[[int], WordBatches], arithmetic: Arithmetic) -> None:
        """`candidates` are the words that may be attributes. `read` gives so many passes over the training images."""

    def forward(self, batch: Batch) -> Tensor:
        assert batch.label_words is not None
        return batch.label_words[:, : self.most]


class _Scored(Attributes):
    """Scores each of M candidate words."""

    candidates: Tensor

    def __init__(self, sizes: Sizes, most: int) -> None:
        super().__init__(most)
        self.words = sizes.words
        self.register_buffer("candidates", torch.full([min(MOST_CANDIDATES, sizes.words)], PADDING))

    def scores(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.regions.device.type, enabled=False):
            scores = self.scores(batch).masked_fill(self.candidates == PADDING, -torch.inf)
        words = self.candidates[scores.argsort(dim=1, descending=True, stable=True)[:, : self.most]]
        words[:, 0].clamp_(min=UNKNOWN)  # so that attention has something
        return words

    def fit(self, candidates: Tensor, read: Callable[[int], WordBatches], arithmetic: Arithmetic) -> None:
        self.candidates[: len(candidates)] = candidates[: len(self.candidates)]

    def _counts(self, words: Tensor) -> Tensor:
        """How often each candidate is among each row's words: (I, M)."""
        counts = torch.zeros(len(words), self.words, device=words.device)
        return counts.scatter_add_(1, words, (words != PADDING).float())[:, self.candidates]


class Neighbours(_Scored):
    """The commonest words in the captions of the training images whose mean regions are nearest."""

    means: Tensor
    counts: Tensor
    folds: Tensor

    def __init__(self, sizes: Sizes, most: int) -> None:
        super().__init__(sizes, most)
        kept = min(sizes.images, _MOST_NEIGHBOURS_KEPT)
        self.register_buffer("means", torch.zeros(kept, sizes.features))
        self.register_buffer("counts", torch.zeros(kept, len(self.candidates), dtype=torch.uint8))
        self.register_buffer("folds", torch.zeros(kept, dtype=torch.long))

    def fit(self, candidates: Tensor, read: Callable[[int], WordBatches], arithmetic: Arithmetic) -> None:
        super().fit(candidates, read, arithmetic)
        start = 0
        for batch, words in read(1).batches:
            count = min(len(words), len(self.means) - start)
            if not count:
                break
            self.means[start : start + count] = _direction(batch)[:count]
            self.counts[start : start + count] = self._counts(words).clamp(max=255)[:count]
            self.folds[start : start + count] = folds_of(batch)[:count]
            start += count

    def scores(self, batch: Batch) -> Tensor:
        cosines = _direction(batch) @ self.means.T
        barred = (folds_of(batch)[:, None] == self.folds) | (cosines >= _SAME_PHOTO)
        nearest = cosines.masked_fill(barred, -torch.inf).topk(min(_NEIGHBOURS, len(self.means)), dim=1)
        return (self.counts[nearest.indices] * nearest.values.isfinite()[..., None]).sum(dim=1).float()


def _direction(batch: Batch) -> Tensor:
    return functional.normalize(mean_region(unit_scale(batch.regions), batch.region_mask), dim=1)


class Ranking(_Scored):
    """For each fold, a linear layer on the mean region that scores an image's words above the rest, by a hinge."""

    weights: Tensor

    def __init__(self, sizes: Sizes, most: int) -> None:
        super().__init__(sizes, most)
        self.register_buffer("weights", torch.zeros(FOLDS, sizes.features + 1, len(self.candidates)))

    def fit(self, candidates: Tensor, read: Callable[[int], WordBatches], arithmetic: Arithmetic) -> None:
        super().fit(candidates, read, arithmetic)
        task = _RankingTask(self, read(_PASSES), arithmetic)
        # The step is scaled so that a score moves alike whatever the features' width.
        schedule = Schedule(_LEARNING_RATE * (256 / self.weights.shape[1]) ** 0.5, "constant", task.data.steps)
        Trainer(task, Optimizer("adam", task.model.parameters()), schedule).fit()
        self.weights.copy_(torch.stack(list(task.model.parameters())).detach())

    def loss(self, batch: Batch, words: Tensor, layers: Iterable[Tensor]) -> Tensor:
        """Each fold's layer learns from the other folds' images."""
        present, folds, inputs = self._counts(words) > 0, folds_of(batch), self._inputs(batch)
        total = inputs.new_zeros(())
        for fold, layer in enumerate(layers):
            rows = _rows_to_compute(others := folds != fold)
            scores = self._scores(inputs[rows], batch.region_mask[rows], layer).to(inputs.dtype)
            total = total + (self._losses(scores, present[rows], words.shape[1]) * others[rows]).sum()
        return total

    def scores(self, batch: Batch) -> Tensor:
        folds, inputs = folds_of(batch), self._inputs(batch)
        scores = inputs.new_zeros(len(folds), len(self.candidates))
        for fold, layer in enumerate(self.weights):
            rows = _rows_to_compute(own := folds == fold)
            scores[rows] += self._scores(inputs[rows], batch.region_mask[rows], layer) * own[rows, None]
        return scores

    def _inputs(self, batch: Batch) -> Tensor:
        return mean_region(unit_scale(batch.regions), batch.region_mask)

    def _scores(self, inputs: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        return _affine(inputs, weights)

    def _losses(self, scores: Tensor, present: Tensor, most_present: int) -> Tensor:
        own = present.float().topk(min(most_present, present.shape[1]), dim=1)  # (I, W), with some absent
        absent = ~present & (self.candidates != PADDING)
        hinges = (1 - scores.gather(1, own.indices)[..., None] + scores[:, None]).relu()  # (I, W, M)
        return (hinges * own.values[..., None] * absent[:, None]).sum(dim=(1, 2))


class RegionWise(Ranking):
    """For the paper's FCN: each region scores each word, pooled by noisy-OR, 1 - prod_k (1 - sigmoid(w' v_k))."""

    def _inputs(self, batch: Batch) -> Tensor:
        return unit_scale(batch.regions)

    def _scores(self, inputs: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        """Minus the log-probability that no region shows the word. It starts at about 0.02."""
        logits = _affine(inputs, weights) - mask.sum(dim=1).log()[:, None, None] - 4
        return (functional.softplus(logits) * mask[..., None]).sum(dim=1)

    def _losses(self, scores: Tensor, present: Tensor, most_present: int) -> Tensor:
        return torch.where(present, -(-(-scores.clamp(min=1e-6)).expm1()).log(), scores).sum(dim=1)


class _RankingTask(Task[tuple[Batch, Tensor]]):
    def __init__(self, predictor: Ranking, data: WordBatches, arithmetic: Arithmetic) -> None:
        self.predictor, self.data, self.arithmetic = predictor, data, arithmetic
        self.model = nn.ParameterList(layer.clone() for layer in predictor.weights)

    def batches(self, epoch: int, skipped: int) -> Iterator[tuple[Batch, Tensor]]:
        return self.data.batches

    def losses(self, batch: tuple[Batch, Tensor], step: int) -> Iterator[Loss]:
        with self.arithmetic.autocast(batch[1].device):
            loss = self.predictor.loss(*batch, self.model.parameters())
        yield Loss({"loss": loss})


def _rows_to_compute(wanted: Tensor) -> Tensor | slice:
    """A GPU computes every row sooner than it could say which are wanted."""
    return wanted.nonzero()[:, 0] if wanted.is_cpu else slice(None)


def _affine(inputs: Tensor, weights: Tensor) -> Tensor:
    """The last row of `weights` is the bias, scaled up so that it can learn a word's base rate in few steps."""
    matrix, bias = weights.split([len(weights) - 1, 1])
    return inputs @ matrix + 10 * bias


def attribute_predictor(kind: Predictor, sizes: Sizes, most: int) -> Attributes:
    if kind == "labels":
        return Attributes(most)
    return {"regions": RegionWise, "ranking": Ranking, "neighbours": Neighbours}[kind](sizes, most)
