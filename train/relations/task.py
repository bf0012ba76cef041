"""Fitting the head: each batch has annotated relations, and as many pairs that have none."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import RelationSizes
from regionfeat.graphs.relations.geometry import mirrored, pair_geometry
from regionfeat.graphs.relations.head import LABEL_WIDTH, UNKNOWN, RelationHead
from regionfeat.graphs.relations.words import label_vectors
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.optimizers import Optimizer
from regionfeat.train.engine.schedules import Schedule
from regionfeat.train.relations.corpus import Corpus, UnrelatedPairs

_BATCH_SIZE, _FEWEST_BATCHES = 256, 8
_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 0.5
_BOX_JITTER = 0.03  # of a side: a detector's boxes are not the annotator's
# How often each is hidden, so that the head can do without it: a new detector's labels may have no embedding, or not
# even a word vector, and an annotated object may have no region.
_HIDE_EMBEDDING, _HIDE_LABEL, _HIDE_APPEARANCE = 0.3, 0.03, 0.3
_SAMPLED_RELATIONS = 100_000
_OTHER_SIDE = {"left": "right", "right": "left"}
_UNNAMED = -1  # a predicate too rare to have an output. Its pair still counts as related.


class RelationTask(Task[tuple[Tensor, Tensor]]):
    """`appearances` has a row for each of the corpus's objects. Uses torch's global generator."""

    checkpoints_mid_epoch, loss_digits = False, 4
    divergence_cure = "Look for huge numbers among the word vectors, the boxes or the store's features"

    def __init__(
        self, head: RelationHead, sizes: RelationSizes, corpus: Corpus, words: WordVectors, appearances: Tensor
    ) -> None:
        self._head, self._sizes, self._corpus, self._appearances = head, sizes, corpus, appearances
        self._words = torch.from_numpy(words.vectors)
        rows = {word: row for row, word in enumerate(words.words)}
        self._label_vectors = torch.from_numpy(label_vectors(corpus.labels, rows, words.vectors))
        self._projection = nn.Linear(self._words.shape[1], LABEL_WIDTH, bias=False)
        self.model = nn.ModuleDict({"head": head, "projection": self._projection})
        self._batch_size = min(_BATCH_SIZE, math.ceil(len(corpus.relations) / _FEWEST_BATCHES))
        self._unrelated = UnrelatedPairs(corpus)
        self._mirror_images = _mirror_images(corpus.predicates)

        sample = corpus.relations[torch.randperm(len(corpus.relations))[:_SAMPLED_RELATIONS], :2]
        geometry = pair_geometry(corpus.pair_boxes(sample))
        head.geometry_mean, head.geometry_scale = geometry.mean(dim=0), geometry.std(dim=0, correction=0).clamp(min=0.1)
        head.related_share.fill_(self._unrelated.related / max(self._unrelated.related + self._unrelated.count, 1))

    def fit(self, epochs: int, folder: Path) -> None:
        optimizer = Optimizer("adam", self.model.parameters(), _WEIGHT_DECAY)
        steps = math.ceil(len(self._corpus.relations) / self._batch_size)
        trainer = Trainer(self, optimizer, Schedule(_LEARNING_RATE, "cosine", steps, epochs), folder)
        trainer.resume(folder)
        trainer.fit()
        # The projection is linear, so it can be applied to the words before they are averaged into labels.
        self._head.word_vectors = self._projection(self._words).detach().half()
        if not all(tensor.isfinite().all() for tensor in self._head.state_dict().values()):
            raise RegionfeatError(f"the trained weights are not finite. {self.divergence_cure}")

    def weights(self) -> dict[str, Tensor]:
        """The head's buffers are worked out again from the data and the seed."""
        return dict(self.model.named_parameters())

    def batches(self, epoch: int, skipped: int) -> Iterator[tuple[Tensor, Tensor]]:
        relations = self._corpus.relations
        related, unrelated = relations[torch.randperm(len(relations))], self._unrelated.draw(len(relations))
        for start in range(0, len(relations), self._batch_size):
            yield related[start : start + self._batch_size], unrelated[start : start + self._batch_size]

    def losses(self, batch: tuple[Tensor, Tensor], step: int) -> Iterator[Loss]:
        yield Loss({"loss": self._loss(*batch)})

    def _loss(self, relations: Tensor, unrelated: Tensor) -> Tensor:
        pairs, count = torch.cat([relations[:, :2], unrelated]), len(relations)  # (P, 2)
        boxes, said = self._corpus.pair_boxes(pairs), relations[:, 2]
        boxes = boxes + _BOX_JITTER * torch.randn_like(boxes) * (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
        flip = torch.rand(len(pairs)) < 0.5
        flip[:count] &= self._mirror_images[said] != _UNNAMED
        boxes, said = (
            mirrored(boxes).where(flip[:, None, None], boxes),
            self._mirror_images[said].where(flip[:count], said),
        )

        related, logits = self._head(self._encode(pairs), boxes)
        said = said.masked_fill(said >= self._sizes.predicates, _UNNAMED)
        naming = functional.cross_entropy(logits[:count], said, ignore_index=_UNNAMED, reduction="sum") / count
        return naming + functional.binary_cross_entropy_with_logits(related, (torch.arange(len(pairs)) < count).float())

    def _encode(self, pairs: Tensor) -> Tensor:
        labels, chance = self._corpus.label_of[pairs], torch.rand(pairs.shape)
        distinct, places = labels.unique(return_inverse=True)
        words = functional.embedding(places, self._projection(self._label_vectors[distinct]))
        hidden = chance < (_HIDE_EMBEDDING if self._sizes.words else _HIDE_LABEL)
        numbers = (labels + 1).masked_fill(hidden | (labels >= self._sizes.labels), UNKNOWN)
        appearances = self._appearances[pairs].float() * (torch.rand(*pairs.shape, 1) >= _HIDE_APPEARANCE)
        return self._head.encode(numbers, words * (chance >= _HIDE_LABEL)[..., None], appearances)


def _mirror_images(predicates: list[str]) -> Tensor:
    """The number of what each predicate becomes in a mirror, if the annotations have that."""
    numbers = {predicate: number for number, predicate in enumerate(predicates)}
    swapped = (re.sub(r"\b(left|right)\b", lambda side: _OTHER_SIDE[side[0]], predicate) for predicate in predicates)
    return torch.tensor([numbers.get(predicate, _UNNAMED) for predicate in swapped])
