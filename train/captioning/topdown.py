"""The top-down captioner of Anderson et al. (2018): an attention LSTM and a language LSTM.

h1    = LSTM1([h2 of the step before; mean_i v_i; E y], h1)
alpha = softmax_i(w' tanh(W_v v_i + W_h h1))
h2    = LSTM2([sum_i alpha_i v_i; h1], h2)
p     = softmax(W_p h2)
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import Batch, RowsByImage
from regionfeat.train.captioning.base import Captioner, CaptionSettings, Notes, State
from regionfeat.train.captioning.layers import (
    Attendable,
    Attention,
    biases,
    mean_region,
    project_words,
)
from regionfeat.train.heads.recurrent import Recurrent, lstm
from regionfeat.train.settings import Width


@dataclass(frozen=True)
class TopDownCaptionSettings(CaptionSettings):
    attention_width: Width = 512


class Context(NamedTuple):
    seen: Attendable
    mean_gates: Tensor  # (I, 4 H): the mean region's share of LSTM1's gates, with the biases
    for_words: Tensor
    attending: Recurrent
    speaking: Recurrent


class TopDownCaptioner(Captioner[Context]):
    defaults = TopDownCaptionSettings()

    def __init__(self, settings: TopDownCaptionSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width = settings, settings.width
        self.attention_lstm = nn.LSTMCell(width + sizes.features + sizes.word_width, width)
        self.attention = Attention(sizes.features, width, settings.attention_width)
        self.language_lstm = nn.LSTMCell(sizes.features + width, width)
        self.output = nn.Linear(width, sizes.words, bias=False)

    def encode(self, batch: Batch) -> tuple[Context, State]:
        seen, first, second = (
            self.attention(batch, self.settings.feature_dropout),
            self.attention_lstm,
            self.language_lstm,
        )
        widths = [first.hidden_size, seen.regions.shape[2], self.embedding.embedding_dim]
        for_language, for_mean, for_words = first.weight_ih.split(widths, dim=1)
        mean_gates = functional.linear(mean_region(seen.regions, seen.mask), for_mean, biases(first))
        attending, speaking = Recurrent(for_language, first.weight_hh), Recurrent(second.weight_ih, second.weight_hh)
        zeros = mean_gates.new_zeros(len(mean_gates), first.hidden_size)
        return Context(seen, mean_gates, for_words, attending, speaking), (zeros,) * 4

    def before(self, context: Context, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        word_gates = project_words(self.embedding, previous, context.for_words)
        return word_gates + context.mean_gates.index_select(0, rows.image_of), {}

    def recur(self, context: Context, inputs: Tensor, state: State, rows: RowsByImage) -> tuple[Tensor, State, Notes]:
        h1, c1, h2, c2 = state
        h1, c1 = lstm(inputs + context.attending(h2, h1), c1)
        alpha = context.seen.weights(h1, rows)
        attended = rows.multiply(alpha, context.seen.regions)
        h2, c2 = lstm(context.speaking(attended, h1, h2) + biases(self.language_lstm), c2)
        return h2, (h1, c1, h2, c2), {"regions": alpha}

    def after(self, context: Context, outputs: Tensor, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        return functional.linear(self.dropout(outputs), self.output.weight, self.word_bias), {}
