"""What the training loop asks of a head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import PADDING, UNKNOWN, Batch
from regionfeat.train.settings import Settings


class Output(NamedTuple):
    logits: Tensor  # (B, answers)
    attention: Mapping[str, Tensor] = {}  # by what is attended to; each has a row per question


def word_embedding(sizes: Sizes) -> nn.Embedding:
    embedding = nn.Embedding(sizes.words, sizes.word_width, padding_idx=PADDING)
    with torch.no_grad():
        embedding.weight.mul_(0.3)  # about the spread of GloVe's values
        embedding.weight[UNKNOWN] = 0  # An answering head never trains it, since it knows every training word.
    return embedding


class Head(nn.Module, ABC):
    """Built as `Head(settings, sizes)`. If a subclass gives its logits by a `classifier`, that starts well."""

    defaults: ClassVar[Settings] = Settings()
    classifier: nn.Linear

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = word_embedding(sizes)

    @abstractmethod
    def forward(self, batch: Batch) -> Output: ...

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Binary cross-entropy against the soft targets, summed over answers and averaged over questions."""
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def start_from_prior(self, mean_targets: Tensor) -> None:
        """Begin at each answer's base rate. From zero, the first hundreds of steps would go to learning "no" to all."""
        bias = getattr(getattr(self, "classifier", None), "bias", None)
        if bias is not None and bias.shape == mean_targets.shape:
            bias.detach().copy_(torch.logit(mean_targets, eps=1e-6))

    def start_from_answers(self, vectors: Tensor) -> None:
        """Given each answer's word vector, (answers, word_width). It is zero for one that has none."""


class SoftmaxHead(Head):
    """A head whose answers compete. Its target is the soft targets, scaled to sum to 1."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, functional.normalize(targets, p=1, dim=1))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)
