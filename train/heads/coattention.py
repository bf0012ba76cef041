"""Hierarchical question-image co-attention (Lu et al. 2016), in its parallel and alternating forms.

The question Q has three levels:

    word      Q_t = tanh(embedding of word t)
    phrase    Q_t = tanh(max over s = 1, 2, 3 of W_s [the s words at t])
    question  Q_t = the state at t of a two-layer LSTM over the phrases

Each level attends to Q and to the regions V with its own weights, giving q and v. Then:

    h_w = tanh(W_w (q_w + v_w));  h_p = tanh(W_p [q_p + v_p; h_w]);  h_s = tanh(W_s [q_s + v_s; h_p])
    p   = softmax(W h_s)
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Count, Magnitude, Share
from regionfeat.train.batch import Batch
from regionfeat.train.heads.base import Output, SoftmaxHead
from regionfeat.train.heads.layers import Dropout, masked_softmax, unit_scale
from regionfeat.train.heads.recurrent import all_states
from regionfeat.train.settings import Recipe, Settings, Width, WordCount

LEVELS = ("word", "phrase", "question")


@dataclass(frozen=True)
class CoAttentionSettings(Settings):
    recipe = Recipe("rmsprop", batch_size=300, epochs=256, learning_rate=4e-4, decay="exponential")
    small_data_recipe = Recipe("adam", batch_size=64, epochs=14, learning_rate=1e-3, decay="linear")

    clip: Magnitude = 0.0
    most_words: WordCount = 26
    most_answers: Count = 1000
    width: Width = 512
    dropout: Share = 0.5
    # The paper's ablations. What is not attended to is averaged.
    attend: Literal["both", "image", "question"] = "both"
    uniform_level: Literal["none", "word", "phrase", "question"] = "none"
    convolution: bool = True


class Attended(NamedTuple):
    vector: Tensor  # q + v, (B, H)
    words: Tensor  # (B, T)
    regions: Tensor  # (B, K)


class Level(nn.Module):
    """One level's co-attention, called with Q, (real words, H), and V, (I, K, H)."""

    def __init__(self, settings: CoAttentionSettings, level: str) -> None:
        super().__init__()
        self.width = settings.width
        self.dropout = Dropout(settings.dropout)
        self.on_words = settings.attend != "image" and settings.uniform_level != level
        self.on_regions = settings.attend != "question" and settings.uniform_level != level

    def square(self, bias: bool = True) -> nn.Linear:
        return nn.Linear(self.width, self.width, bias)

    def scorer(self) -> nn.Linear:
        return nn.Linear(self.width, 1, bias=False)

    def word_weights(self, scorer: nn.Module, hidden: Tensor, batch: Batch) -> Tensor:
        """softmax(w' tanh(hidden)) over each question's words."""
        scores = scorer(self.dropout(hidden.tanh()))[:, 0]
        return masked_softmax(batch.pad_words(scores * self.on_words), batch.word_mask)

    def region_weights(self, scorer: nn.Module, hidden: Tensor, batch: Batch) -> Tensor:
        """The same over regions. One dropout mask serves a question's regions, since drawing (B, K, H) is slow."""
        probes = self.dropout(scorer.get_parameter("weight").expand(len(hidden), -1))  # (B, H)
        scores = (hidden.tanh_() @ probes[:, :, None])[..., 0]
        return masked_softmax(scores * self.on_regions, batch.region_mask[batch.image_of])


class Parallel(Level):
    """C = tanh(Q W_b V');  a_v = softmax(w_v' tanh(V W_v + C' Q W_q));  a_q = softmax(w_q' tanh(Q W_q + C V W_v))."""

    def __init__(self, settings: CoAttentionSettings, level: str) -> None:
        super().__init__(settings, level)
        self.affinity, self.for_words, self.for_regions = self.square(bias=False), self.square(), self.square()
        self.word_score, self.region_score = self.scorer(), self.scorer()

    def forward(self, words: Tensor, regions: Tensor, batch: Batch) -> Attended:
        word_keys, region_keys = self.for_words(words), self.for_regions(regions)
        affinity = batch.words_by_image.multiply(self.affinity(words), regions.mT).tanh()  # (real words, K)
        affinity = affinity * batch.region_mask[batch.image_of_word]
        hidden = word_keys + batch.words_by_image.multiply(affinity, region_keys)
        on_words = self.word_weights(self.word_score, hidden, batch)
        hidden = torch.baddbmm(
            region_keys.index_select(0, batch.image_of), batch.pad_words(affinity).mT, batch.pad_words(word_keys)
        )  # (B, K, H)
        on_regions = self.region_weights(self.region_score, hidden, batch)
        return Attended(
            batch.sum_words(on_words, words) + batch.weighted_sum(on_regions, regions), on_words, on_regions
        )


class Alternating(Level):
    """With Att(X, g) = sum_i softmax(w' tanh(W_x X_i + W_g g)) X_i:  s = Att(Q, 0);  v = Att(V, s);  q = Att(Q, v)."""

    def __init__(self, settings: CoAttentionSettings, level: str) -> None:
        super().__init__(settings, level)
        self.keys = nn.ModuleList(self.square() for _ in range(3))
        self.guides = nn.ModuleList(self.square(bias=False) for _ in range(2))
        self.scores = nn.ModuleList(self.scorer() for _ in range(3))

    def forward(self, words: Tensor, regions: Tensor, batch: Batch) -> Attended:
        first, second, third = self.scores
        summary = batch.sum_words(self.word_weights(first, self.keys[0](words), batch), words)
        hidden = self.keys[1](regions).index_select(0, batch.image_of).add_(self.guides[0](summary)[:, None])
        on_regions = self.region_weights(second, hidden, batch)
        image = batch.weighted_sum(on_regions, regions)
        hidden = self.keys[2](words) + self.guides[1](image).index_select(0, batch.question_of_word)
        on_words = self.word_weights(third, hidden, batch)
        return Attended(batch.sum_words(on_words, words) + image, on_words, on_regions)


class CoAttention(SoftmaxHead):
    defaults = CoAttentionSettings()
    level_type: ClassVar[type[Level]] = Parallel

    def __init__(self, settings: CoAttentionSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.blind = settings.width, settings.blind
        self.dropout = Dropout(settings.dropout)
        self.word = nn.Linear(sizes.word_width, width)  # so that the embedding can start from word vectors
        self.image = nn.Linear(sizes.features, width)
        self.grams = nn.ModuleList(nn.Linear(n * width, width) for n in ((1, 2, 3) if settings.convolution else (1,)))
        self.lstms = nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(2))
        self.levels = nn.ModuleList(self.level_type(settings, level) for level in LEVELS)
        self.encoders = nn.ModuleList(nn.Linear(i * width, o * width) for i, o in ((1, 1), (2, 1), (2, 2)))
        self.classifier = nn.Linear(2 * width, sizes.answers)

    def forward(self, batch: Batch) -> Output:
        regions = self.dropout(self.image(unit_scale(batch.regions)).tanh())  # (I, K, H), one mask for an image
        if self.blind:  # Under dropout a constant would be noise as loud as the question, and the floor too low.
            regions = regions * 0
        words = self.dropout(self.word(self.embedding(batch.real_words(batch.words))).tanh())  # (real words, H)
        phrases = self.dropout(self._phrases(words, batch))
        states = all_states(self.lstms[1], self.dropout(all_states(self.lstms[0], phrases, batch)), batch)

        hidden = words.new_empty(len(batch.words), 0)
        attention: dict[str, Tensor] = {}
        for name, question, level, encoder in zip(
            LEVELS, (words, phrases, states), self.levels, self.encoders, strict=True
        ):
            attended = level(question, regions, batch)
            hidden = encoder(self.dropout(torch.cat([attended.vector, hidden], dim=1))).tanh()
            attention |= {f"{name} level: words": attended.words, f"{name} level: regions": attended.regions}
        attention |= {"words": attended.words, "regions": attended.regions}
        return Output(self.classifier(self.dropout(hidden)), attention)

    def _phrases(self, words: Tensor, batch: Batch) -> Tensor:
        """The bigram is (t-1, t) and the trigram (t-1, t, t+1), as in the authors' code."""
        owners = batch.question_of_word
        same_question = (owners[1:] == owners[:-1])[:, None]
        before = functional.pad(words[:-1] * same_question, (0, 0, 1, 0))
        after = functional.pad(words[1:] * same_question, (0, 0, 0, 1))
        trigrams = torch.cat([before, words, after], dim=1)
        windows = (words, trigrams[:, : 2 * words.shape[1]], trigrams)
        return torch.stack([gram(window) for gram, window in zip(self.grams, windows, strict=False)]).amax(dim=0).tanh()


class AlternatingCoAttention(CoAttention):
    level_type = Alternating
