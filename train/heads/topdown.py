"""The top-down attention head of Anderson et al. (2018) and Teney et al. (2018).

With f(x) = tanh(W x) * sigmoid(W' x), the GRU's last state q, and v_i a region's features beside its label's vector:

    alpha = softmax_i(w' f_a([v_i; q]))
    v     = sum_i alpha_i v_i
    p     = sigmoid(W_o f_o(f_q(q) * f_v(v)))

Each row of W_o starts as its answer's word vector.
"""

import dataclasses
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Share
from regionfeat.train.batch import Batch
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.heads.layers import (
    Dropout,
    gated_tanh,
    linear,
    masked_softmax,
    region_vectors,
    region_width,
    unit_scale,
)
from regionfeat.train.heads.recurrent import last_state
from regionfeat.train.settings import Settings, Width

_ANSWER_SCALE = 0.3  # as the embeddings have


@dataclass(frozen=True)
class TopDownSettings(Settings):
    width: Width = 512
    dropout: Share = 0.5
    answer_vectors: bool = True
    labels: bool | None = None  # by default, if the store has them

    @property
    def names_regions(self) -> bool:
        return bool(self.labels) and not self.blind

    def fitted_to(self, has_labels: bool) -> Self:
        return self if self.labels is not None else dataclasses.replace(self, labels=has_labels)


class TopDown(Head):
    defaults = TopDownSettings()

    def __init__(self, settings: TopDownSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, features = settings.width, region_width(settings, sizes)
        last_width = sizes.word_width if settings.answer_vectors else width
        self.uses_answer_vectors = settings.answer_vectors
        self.gru = nn.GRU(sizes.word_width, width, batch_first=True)
        self.attend = _gated_layer(features + width, width)
        self.score = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax
        self.question = _gated_layer(width, width)
        self.image = _gated_layer(features, width)
        self.joint = _gated_layer(width, last_width)
        self.dropout = Dropout(settings.dropout)
        self.classifier = nn.Linear(last_width, sizes.answers)

    def start_from_answers(self, vectors: Tensor) -> None:
        if self.uses_answer_vectors:
            known = vectors.any(dim=1)
            centred = vectors[known] - vectors[known].mean(dim=0)  # What all answers share tells none apart.
            self.classifier.weight.detach()[known] = _ANSWER_SCALE * unit_scale(centred)

    def forward(self, batch: Batch) -> Output:
        regions = region_vectors(batch, self.embedding)  # (I, K, D)
        question = last_state(self.gru, self.embedding, batch)  # (B, H)

        # W [v; q] = W_v v + W_q q, so each image and each question is projected once, not once per pair.
        for_regions, for_question = self.attend.weight.split([regions.shape[2], question.shape[1]], dim=1)
        pairs = functional.linear(regions, for_regions).index_select(0, batch.image_of)  # (B, K, 2 H)
        pairs += functional.linear(question, for_question, self.attend.bias)[:, None]
        alpha = masked_softmax(self.score(gated_tanh(pairs))[..., 0], batch.region_mask[batch.image_of])  # (B, K)

        joint = gated_tanh(self.question(question)) * gated_tanh(self.image(batch.weighted_sum(alpha, regions)))
        return Output(self.classifier(self.dropout(gated_tanh(self.joint(joint)))), {"regions": alpha})


def _gated_layer(inputs: int, outputs: int) -> nn.Linear:
    """W and W' in one. The gate halves its input, which the gain makes up for."""
    return linear(inputs, 2 * outputs, gain=2)
