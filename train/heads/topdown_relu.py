"""The 1024-wide top-down head that most people run (Hu, Xiao and Huang's bottom-up-attention-vqa).

With r(x) = relu(W x), every layer weight-normalised by one gain, regions v_i and the GRU's last state q:

    alpha = softmax_i(w' dropout(r_v(v_i) * r_a(q)))
    v     = sum_i alpha_i v_i
    p     = sigmoid(W_o dropout(r_o(r_q(q) * r_i(v))))
"""

from dataclasses import dataclass

from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Share
from regionfeat.train.batch import Batch
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.heads.layers import linear, masked_softmax
from regionfeat.train.heads.recurrent import last_state
from regionfeat.train.settings import Recipe, Settings, Width


@dataclass(frozen=True)
class TopDownReluSettings(Settings):
    recipe = Recipe("adamax", batch_size=512, epochs=30, learning_rate=2e-3, decay="constant")
    small_data_recipe = Recipe("adam", batch_size=64, epochs=14, learning_rate=1e-3, decay="linear")

    width: Width = 1024
    dropout: Share = 0.5
    attention_dropout: Share = 0.2


class TopDownRelu(Head):
    defaults = TopDownReluSettings()

    def __init__(self, settings: TopDownReluSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.gru = nn.GRU(sizes.word_width, width, batch_first=True)
        self.region_key = _relu_layer(sizes.features, width)
        self.question_key = _relu_layer(width, width)
        self.score = _normalised(nn.Linear(width, 1, bias=False))
        self.question = _relu_layer(width, width)
        self.image = _relu_layer(sizes.features, width)
        self.joint = _relu_layer(width, 2 * width)
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = _normalised(nn.Linear(2 * width, sizes.answers))
        # A mask on each factor drops each product at the full rate, and the (B, K, H) products are never formed.
        self.factor_dropout = nn.Dropout(1 - (1 - settings.attention_dropout) ** 0.5)

    def forward(self, batch: Batch) -> Output:
        question = last_state(self.gru, self.embedding, batch)  # (B, H)
        keys = self.factor_dropout(self.region_key(batch.regions))  # (I, K, H)
        probes = self.factor_dropout(self.question_key(question)) * self.score.weight  # (B, H)
        alpha = masked_softmax(batch.dot_products(probes, keys), batch.region_mask[batch.image_of])  # (B, K)

        joint = self.question(question) * self.image(batch.weighted_sum(alpha, batch.regions))
        return Output(self.classifier(self.dropout(self.joint(joint))), {"regions": alpha})


def _relu_layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_normalised(linear(inputs, outputs)), nn.ReLU(inplace=True))


def _normalised(layer: nn.Linear) -> nn.Linear:
    """W = g V / |V|, with one gain g for the whole matrix."""
    return weight_norm(layer, dim=-1)
