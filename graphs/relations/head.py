"""The network: two objects and how they lie, to whether they are related and by which predicate."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from regionfeat.data.manifests.schemas import RelationSizes
from regionfeat.graphs.relations.appearance import Reduction
from regionfeat.graphs.relations.geometry import GEOMETRY_WIDTH, frame_of, pair_geometry

LABEL_WIDTH = 64
UNKNOWN = 0  # the number of every label that has no embedding of its own

_HIDDEN_WIDTH = 256
_OBJECT_DROPOUT, _HIDDEN_DROPOUT = 0.3, 0.45
_PAIRS_AT_ONCE = 4096


class PairScores(NamedTuple):
    """For one image, each (N, N), with subjects down the first axis."""

    predicates: Tensor  # the likeliest
    strengths: Tensor  # the probability that the pair is related, and by that predicate
    related: Tensor  # the probability that it is related at all


class RelationHead(nn.Module):
    """An object is its words' vector, plus its label's own embedding if it has one, beside its appearance."""

    word_vectors: Tensor  # (words, LABEL_WIDTH), as the training has projected them
    geometry_mean: Tensor
    geometry_scale: Tensor
    related_share: Tensor  # of the training images' pairs

    def __init__(self, sizes: RelationSizes) -> None:
        super().__init__()
        self.register_buffer("word_vectors", torch.zeros(sizes.words, LABEL_WIDTH, dtype=torch.float16))
        self.register_buffer("geometry_mean", torch.zeros(GEOMETRY_WIDTH))
        self.register_buffer("geometry_scale", torch.ones(GEOMETRY_WIDTH))
        self.register_buffer("related_share", torch.tensor(0.5))
        self.embeddings = nn.Embedding(sizes.labels + 1, LABEL_WIDTH)
        nn.init.normal_(self.embeddings.weight, std=0.1)
        self.reduction = Reduction(sizes.feature_width)
        self.appearance = nn.Linear(self.reduction.width, LABEL_WIDTH, bias=False) if sizes.feature_width else None
        self.dropout = nn.Dropout(_OBJECT_DROPOUT)
        self.objects = nn.Linear(3 * LABEL_WIDTH * (2 if sizes.feature_width else 1), _HIDDEN_WIDTH)
        self.geometry = nn.Sequential(
            nn.Linear(GEOMETRY_WIDTH, _HIDDEN_WIDTH // 2), nn.GELU(), nn.Linear(_HIDDEN_WIDTH // 2, _HIDDEN_WIDTH)
        )
        self.classifier = nn.Sequential(
            *(nn.GELU(), nn.Dropout(_HIDDEN_DROPOUT), nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH)),
            *(nn.GELU(), nn.Dropout(_HIDDEN_DROPOUT), nn.Linear(_HIDDEN_WIDTH, 1 + sizes.predicates)),
        )

    def encode(self, labels: Tensor, words: Tensor, appearances: Tensor) -> Tensor:
        """From numbers (...), word vectors (..., LABEL_WIDTH) and reduced features (..., components)."""
        named = words + self.embeddings(labels)
        return self.dropout(torch.cat([named, self.appearance(appearances)], dim=-1) if self.appearance else named)

    def forward(self, objects: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """From encoded pairs (P, 2, width) and `pair_geometry`'s boxes, to logits (P,) and (P, predicates).

        The first is for being related, were related and unrelated pairs equally common.
        """
        what = self.objects(torch.cat([objects.flatten(1), objects[:, 0] * objects[:, 1]], dim=1))
        where = self.geometry((pair_geometry(boxes) - self.geometry_mean) / self.geometry_scale)
        logits = self.classifier(what + where + what * where)
        return logits[:, 0], logits[:, 1:]

    def score_pairs(self, objects: Tensor, boxes: Tensor) -> PairScores:
        """Every ordered pair of one image's encoded objects (N, width), whose boxes are (N, 4)."""
        rows, frame, parts = torch.arange(len(boxes)), frame_of(boxes), []
        for pairs in torch.cartesian_prod(rows, rows).split(_PAIRS_AT_ONCE):
            related, logits = self(objects[pairs], torch.cat([boxes[pairs], frame.expand(len(pairs), 1, 4)], dim=1))
            related = (related + self.related_share.logit(eps=1e-6)).sigmoid()
            sureness, predicates = logits.softmax(dim=1).max(dim=1)
            parts.append((predicates, related * sureness, related))
        return PairScores(*(torch.cat(column).view(len(rows), -1) for column in zip(*parts, strict=True)))
