"""The top-down attention head of Anderson et al. (2018) and Teney et al. (2018).

With f(x) = tanh(W x) * sigmoid(W' x), regions v_i and the GRU's last state q:

    alpha = softmax_i(w' f_a([v_i; q]))
    v     = sum_i alpha_i v_i
    p     = sigmoid(W_o f_o(f_q(q) * f_v(v)))
"""

from dataclasses import dataclass

from torch import nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Share
from regionfeat.train.batch import Batch
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.heads.layers import gated_tanh, linear, masked_softmax, unit_scale
from regionfeat.train.heads.recurrent import last_state
from regionfeat.train.settings import Settings, Width


@dataclass(frozen=True)
class TopDownSettings(Settings):
    width: Width = 512
    dropout: Share = 0.3


class TopDown(Head):
    defaults = TopDownSettings()

    def __init__(self, settings: TopDownSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.gru = nn.GRU(sizes.word_width, width, batch_first=True)
        self.attend = _gated_layer(sizes.features + width, width)
        self.score = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax
        self.question = _gated_layer(width, width)
        self.image = _gated_layer(sizes.features, width)
        self.joint = _gated_layer(width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(width, sizes.answers)

    def forward(self, batch: Batch) -> Output:
        regions = unit_scale(batch.regions)  # (I, K, D)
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
