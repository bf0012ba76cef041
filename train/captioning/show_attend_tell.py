"""Show, Attend and Tell (Xu et al. 2015). The first h and c are tanh layers on the mean region.

    alpha = softmax_i(w' tanh(W_v v_i + W_h h of the step before))
    z     = sigmoid(w_b' h of the step before) sum_i alpha_i v_i      (soft)
    z     = v_s, with s drawn from alpha                              (hard)
    h     = LSTM([E y; z], h)
    p     = softmax(L_o tanh(E y + L_h h + L_z z))

Soft attention adds lambda sum_i (1 - sum_t alpha_ti)^2 to the loss. Hard attention ascends

    grad log p(y | s) + lambda_r (log p(y | s) - b) grad log p(s) + lambda_e grad entropy(alpha)

where b is a moving mean of log p(y | s).
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Magnitude, Share
from regionfeat.train.batch import Batch, RowsByImage
from regionfeat.train.captioning.base import Captioner, CaptionSettings, Notes, Reading, State
from regionfeat.train.captioning.layers import (
    Attendable,
    Attention,
    biases,
    mean_region,
    project_words,
)
from regionfeat.train.heads.recurrent import Recurrent, lstm
from regionfeat.train.settings import Width

_BASELINE_STEP = 0.1
_TINY = 1e-12


@dataclass(frozen=True)
class ShowAttendTellSettings(CaptionSettings):
    attention_width: Width = 512
    attention: Literal["soft", "hard"] = "soft"
    coverage: Magnitude = 1.0  # lambda
    reinforce: Magnitude = 0.1  # lambda_r
    entropy: Magnitude = 0.002  # lambda_e
    expectation: Share = 0.5  # the share of images for which the draw is replaced by its mean


class Context(NamedTuple):
    seen: Attendable
    draws: Tensor  # (I,), True where attention is hard
    for_words: Tensor
    gates: Recurrent


class ShowAttendTell(Captioner[Context]):
    defaults = ShowAttendTellSettings()
    baseline: Tensor

    def __init__(self, settings: ShowAttendTellSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width = settings, settings.width
        self.first_state = nn.Linear(sizes.features, 2 * width)
        self.attention = Attention(sizes.features, width, settings.attention_width)
        self.gate = nn.Linear(width, 1) if settings.attention == "soft" else None
        self.lstm = nn.LSTMCell(sizes.word_width + sizes.features, width)
        self.deep = nn.Linear(width + sizes.features, sizes.word_width)  # L_h and L_z
        self.output = nn.Linear(sizes.word_width, sizes.words, bias=False)
        self.register_buffer("baseline", torch.zeros(()))  # 0 until the first batch

    def encode(self, batch: Batch) -> tuple[Context, State]:
        seen = self.attention(batch, self.settings.feature_dropout)
        draws = torch.full_like(seen.mask[:, 0], self.settings.attention == "hard")
        if self.training:
            draws &= torch.rand(len(draws), device=draws.device) >= self.settings.expectation
        for_words, for_regions = self.lstm.weight_ih.split([self.embedding.embedding_dim, seen.regions.shape[2]], dim=1)
        state = self.first_state(mean_region(seen.regions, seen.mask)).tanh().chunk(2, dim=1)
        return Context(seen, draws, for_words, Recurrent(for_regions, self.lstm.weight_hh)), state

    def before(self, context: Context, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        return project_words(self.embedding, previous, context.for_words, biases(self.lstm)), {}

    def recur(self, context: Context, inputs: Tensor, state: State, rows: RowsByImage) -> tuple[Tensor, State, Notes]:
        hidden, cell = state
        alpha = context.seen.weights(hidden, rows)
        if self.gate is not None:
            weights, notes = alpha * self.gate(hidden).sigmoid(), {"regions": alpha}
        else:
            drawn = torch.zeros_like(alpha).scatter_(1, self.draw(alpha)[:, None], 1)
            weights = torch.where(context.draws[rows.image_of, None], drawn, alpha)
            notes = {"regions": weights, "alpha": alpha}
        attended = rows.multiply(weights, context.seen.regions)
        hidden, cell = lstm(inputs + context.gates(attended, hidden), cell)
        return torch.cat([hidden, attended], dim=1), (hidden, cell), notes

    def draw(self, alpha: Tensor) -> Tensor:
        """Outside training, the likeliest region."""
        return torch.multinomial(alpha, 1)[:, 0] if self.training else alpha.argmax(dim=1)

    def after(self, context: Context, outputs: Tensor, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        deep = (self.embedding(previous) + self.deep(outputs)).tanh()
        return functional.linear(self.dropout(deep), self.output.weight, self.word_bias), {}

    def penalty(self, context: Context, reading: Reading, log_likelihoods: Tensor) -> Tensor:
        settings, image_of = self.settings, reading.image_of
        if settings.attention == "soft":
            visits = reading.padded(reading.notes["regions"]).sum(dim=1)  # (B, K)
            return settings.coverage * ((1 - visits).square() * context.seen.mask[image_of]).sum(dim=1)

        alpha, rewards = reading.notes["alpha"], log_likelihoods.detach()
        log_alpha = alpha.clamp(min=_TINY).log()
        log_draws = reading.padded((reading.notes["regions"].detach() * log_alpha).sum(dim=1)).sum(dim=1)
        entropy = -reading.padded((alpha * log_alpha).sum(dim=1)).sum(dim=1)
        baseline = torch.where(self.baseline == 0, rewards.mean(), self.baseline)
        if self.training:
            self.baseline.copy_(baseline + _BASELINE_STEP * (rewards.mean() - baseline))
        # This term has REINFORCE's gradient and the value 0, so that the loss stays readable.
        reinforced = (rewards - baseline) * (log_draws - log_draws.detach()) * context.draws[image_of]
        return -settings.reinforce * reinforced - settings.entropy * entropy
