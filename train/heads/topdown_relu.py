"""The 1024-wide top-down head that most people run (Hu, Xiao and Huang's bottom-up-attention-vqa).

With r(x) = relu(W x), every layer weight-normalised by one gain, regions v_i and the GRU's last state q:

    alpha = softmax_i(w' dropout(r_v(v_i) * r_a(q)))
    v     = sum_i alpha_i v_i
    p     = sigmoid(W_o dropout(r_o(r_q(q) * r_i(v))))
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Share
from regionfeat.train.batch import Batch
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.heads.layers import Dropout, linear, masked_softmax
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
        self.dropout = Dropout(settings.dropout)
        self.classifier = _normalised(nn.Linear(2 * width, sizes.answers))
        # A mask on each factor drops each product at the full rate, and the (B, K, H) products are never formed.
        self.factor_dropout = Dropout(1 - (1 - settings.attention_dropout) ** 0.5)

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
    register_parametrization(layer, "weight", _WeightNorm())
    return layer


class _WeightNorm(nn.Module):
    """W = g V / |V|, with one gain g for the whole matrix. torch's own passes over V twice as often."""

    def forward(self, gain: Tensor, direction: Tensor) -> Tensor:
        return _Normalise.apply(gain, direction)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return weight.norm(), weight


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gain: Tensor, direction: Tensor) -> Tensor:
        with torch.autocast(direction.device.type, enabled=False):
            norm = direction.flatten().dot(direction.flatten()).sqrt()
        ctx.save_for_backward(gain, direction, norm)
        return direction * (gain / norm)

    @staticmethod
    def backward(ctx: Any, d_weight: Tensor) -> tuple[Tensor, Tensor]:
        gain, direction, norm = ctx.saved_tensors
        d_gain = d_weight.flatten().dot(direction.flatten()) / norm
        return d_gain, (d_weight * (gain / norm)).addcmul_(direction, -d_gain * gain / norm**2)
