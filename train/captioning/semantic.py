"""Semantic attention (You et al. 2016): attention over attribute words y_i, at the input and at the output.

The mean region is the LSTM's first input, and the image enters nowhere else. One embedding E serves everything.

    alpha = softmax_i((E y)' U E y_i)
    h     = LSTM(W_x (E y + w_x * sum_i alpha_i E y_i), h)
    beta  = softmax_i(h' V tanh(E y_i))
    p     = softmax(E' W_h (h + w_y * sum_i beta_i V tanh(E y_i)))

The loss adds g(alpha) + g(beta), where g(a) = (sum_i (sum_t a_ti)^2)^(1/2) + sum_t (sum_i a_ti^(1/2))^2.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Magnitude
from regionfeat.train.batch import PADDING, Batch, RowsByImage
from regionfeat.train.captioning.attributes import Predictor, attribute_predictor
from regionfeat.train.captioning.base import Captioner, CaptionSettings, Notes, Reading, State
from regionfeat.train.captioning.layers import biases, mean_region, scaled_regions
from regionfeat.train.heads.layers import masked_softmax
from regionfeat.train.heads.recurrent import Recurrent, lstm

_UNDER_THE_ROOT = 1e-3  # or its slope at 0 would be infinite


@dataclass(frozen=True)
class SemanticSettings(CaptionSettings):
    small_data_recipe = CaptionSettings.small_data_recipe._replace(epochs=8)

    attributes: Predictor = "regions"
    most_attributes: Annotated[int, Meta(ge=1, le=1000)] = 10
    regulariser: Magnitude = 0.01

    @property
    def uses_labels(self) -> bool:
        return self.attributes == "labels" and not self.blind


class Context(NamedTuple):
    words: Tensor  # (I, A), the attributes
    vectors: Tensor  # (I, A, E)
    input_keys: Tensor  # (I, A, E)
    output_keys: Tensor  # (I, A, H)
    gates: Recurrent


class SemanticAttention(Captioner[Context]):
    defaults = SemanticSettings()
    attends_to = "output attributes"

    def __init__(self, settings: SemanticSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width, words = settings, settings.width, sizes.word_width
        # A blind run has no labels, and gets the commonest words from another predictor.
        kind = "ranking" if settings.blind else settings.attributes
        self.predictor = attribute_predictor(kind, sizes, settings.most_attributes)
        self.image, self.input = nn.Linear(sizes.features, width), nn.Linear(words, width)
        self.input_key, self.output_key = nn.Linear(words, words, bias=False), nn.Linear(words, width, bias=False)
        self.input_mix, self.output_mix = nn.Parameter(torch.ones(words)), nn.Parameter(torch.ones(width))
        self.lstm = nn.LSTMCell(width, width)
        self.output = nn.Linear(width, words, bias=False)

    def encode(self, batch: Batch) -> tuple[Context, State]:
        vectors = self.embedding(words := self.predictor(batch))
        regions = scaled_regions(batch, self.settings.feature_dropout * self.training)
        first = self.image(mean_region(regions, batch.region_mask))
        state = lstm(functional.linear(first, self.lstm.weight_ih, biases(self.lstm)), torch.zeros_like(first))
        keys = self.input_key(vectors), self.output_key(vectors.tanh())
        return Context(words, vectors, *keys, Recurrent(self.lstm.weight_hh)), state

    def before(self, context: Context, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        word = self.embedding(previous)
        alpha, attended = _attend(context, word, context.input_keys, context.vectors, rows)
        mixed = self.input(word + self.input_mix * attended)
        return functional.linear(mixed, self.lstm.weight_ih, biases(self.lstm)), {"input attributes": alpha}

    def recur(self, context: Context, inputs: Tensor, state: State, rows: RowsByImage) -> tuple[Tensor, State, Notes]:
        state = lstm(inputs + context.gates(state[0]), state[1])
        return state[0], state, {}

    def after(self, context: Context, outputs: Tensor, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        beta, attended = _attend(context, outputs, context.output_keys, context.output_keys, rows)
        mixed = self.output(self.dropout(outputs + self.output_mix * attended))
        return functional.linear(mixed, self.embedding.weight, self.word_bias), {"output attributes": beta}

    def penalty(self, context: Context, reading: Reading, log_likelihoods: Tensor) -> Tensor:
        real = (context.words != PADDING)[reading.image_of[reading.places[0]]]  # (N, A)
        total = torch.zeros_like(log_likelihoods)
        for weights in (reading.notes["input attributes"], reading.notes["output attributes"]):
            spread = ((weights + _UNDER_THE_ROOT).sqrt() * real).sum(dim=1).square()
            total = total + reading.padded(weights).sum(dim=1).norm(dim=1) + reading.padded(spread).sum(dim=1)
        return self.settings.regulariser * total


def _attend(
    context: Context, queries: Tensor, keys: Tensor, values: Tensor, rows: RowsByImage
) -> tuple[Tensor, Tensor]:
    scores = rows.multiply(queries, keys.mT).to(context.vectors.dtype)
    weights = masked_softmax(scores, (context.words != PADDING)[rows.image_of])
    return weights, rows.multiply(weights, values)
