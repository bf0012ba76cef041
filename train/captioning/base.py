"""What every captioner provides, and reading captions with it under teacher forcing.

A captioner's step is in three parts. Only the middle one needs the step before it, so in training the other two run
once, on all of a batch's real words together. Decoding runs the three in turn.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Count, Magnitude, Share
from regionfeat.train.batch import END, PADDING, UNKNOWN, Batch, RowsByImage, WordsByStep, send
from regionfeat.train.heads.base import word_embedding
from regionfeat.train.heads.layers import Dropout
from regionfeat.train.settings import Recipe, Settings, Width, WordCount

Context = TypeVar("Context")  # what a captioner works out once for each of a batch's I images
State = tuple[Tensor, ...]
Notes = dict[str, Tensor]  # attention maps and the like, with a row for each word

_SELF_CRITICAL = Recipe("adam", batch_size=16, epochs=20, learning_rate=5e-5, decay="linear")
_SELF_CRITICAL_SMALL = Recipe("adam", batch_size=16, epochs=4, learning_rate=2e-4, decay="linear")


@dataclass(frozen=True)
class CaptionSettings(Settings):
    task = "captioning"
    recipe = Recipe("adam", batch_size=100, epochs=25, learning_rate=5e-4, decay="linear")
    small_data_recipe = Recipe("adam", batch_size=50, epochs=5, learning_rate=2e-3, decay="linear")

    clip: Magnitude = 5.0
    most_words: WordCount = 20
    together: Count | None = 5
    width: Width = 512
    dropout: Share = 0.5
    feature_dropout: Share = 0.2
    fewest_uses: Count = 5  # of a word in the vocabulary
    beam: Annotated[int, Meta(ge=1, le=1000)] = 3
    self_critical: bool = False
    samples: Annotated[int, Meta(ge=2, le=1000)] = 5  # of each image, in self-critical training
    temperature: Annotated[float, Meta(ge=0.01, le=1e9)] = 0.5  # at which they are drawn

    def recipes(self) -> tuple[Recipe, Recipe]:
        return (_SELF_CRITICAL, _SELF_CRITICAL_SMALL) if self.self_critical else super().recipes()


class Captions(NamedTuple):
    """What is to be said about some of a batch's images. One that was cut short has no END."""

    words: Tensor  # (B, T), padded
    lengths: Tensor  # (B,), on the host, as is the next
    image_of: Tensor  # (B,)

    @classmethod
    def of(cls, batch: Batch, most_words: int) -> "Captions":
        ended = functional.pad(batch.words, (0, 1)).scatter(1, batch.word_mask.sum(dim=1, keepdim=True), END)
        return cls(ended[:, :most_words], (batch.lengths + 1).clamp(max=most_words), batch.host_image_of)

    @classmethod
    def decoded(cls, words: Tensor, image_of: Tensor) -> "Captions":
        return cls(words, (words != PADDING).sum(dim=1).cpu(), image_of)


class Reading(NamedTuple):
    """A captioner's predictions at each of the N real words of B captions."""

    captions: Captions
    image_of: Tensor  # (B,)
    places: tuple[Tensor, Tensor]  # each word's caption and step
    logits: Tensor  # (N, vocabulary)
    notes: Notes

    def padded(self, values: Tensor) -> Tensor:
        """(N, ...) as (B, T, ...), with zeros after each caption's end."""
        return values.new_zeros(*self.captions.words.shape, *values.shape[1:]).index_put(self.places, values)

    def log_likelihoods(self) -> Tensor:
        """Of each caption: (B,)."""
        losses = functional.cross_entropy(self.logits.float(), self.captions.words[self.places], reduction="none")
        return -self.padded(losses).sum(dim=1)


def without_special_words(logits: Tensor) -> Tensor:
    """Without the two words that a caption never holds."""
    return logits.float().index_fill(1, torch.arange(PADDING, UNKNOWN + 1, device=logits.device), -torch.inf)


class Captioner(nn.Module, ABC, Generic[Context]):
    """Built as `Captioner(settings, sizes)`. END also stands before the first word."""

    defaults: ClassVar[CaptionSettings] = CaptionSettings()
    attends_to: ClassVar[str] = "regions"  # the note that shows where it looked

    def __init__(self, settings: CaptionSettings, sizes: Sizes) -> None:
        super().__init__()
        self.embedding, self.most_words = word_embedding(sizes), settings.most_words
        self.dropout = Dropout(settings.dropout)
        self.word_bias = nn.Parameter(torch.zeros(sizes.words))

    @abstractmethod
    def encode(self, batch: Batch) -> tuple[Context, State]:
        """With each image's first state."""

    @abstractmethod
    def before(self, context: Context, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        """What the recurrence takes from the previous words, (N,)."""

    @abstractmethod
    def recur(self, context: Context, inputs: Tensor, state: State, rows: RowsByImage) -> tuple[Tensor, State, Notes]:
        """One step, for a row of each caption."""

    @abstractmethod
    def after(self, context: Context, outputs: Tensor, previous: Tensor, rows: RowsByImage) -> tuple[Tensor, Notes]:
        """The next word's logits, (N, vocabulary)."""

    def penalty(self, context: Context, reading: Reading, log_likelihoods: Tensor) -> Tensor:
        """What the paper adds to each caption's loss: (B,)."""
        return torch.zeros_like(log_likelihoods)

    def forward(self, batch: Batch) -> Tensor:
        """The loss of each of the batch's captions: (B,)."""
        context, state = self.encode(batch)
        reading = self.read(context, state, Captions.of(batch, self.most_words))
        log_likelihoods = reading.log_likelihoods()
        return self.penalty(context, reading, log_likelihoods) - log_likelihoods

    def read(self, context: Context, state: State, captions: Captions) -> Reading:
        """A step's unfinished captions are its first rows, so padding costs nothing."""
        device, by_step = captions.words.device, WordsByStep.of(captions.lengths)
        places = send(by_step.texts, device), send(by_step.steps, device)
        previous = functional.pad(captions.words, (1, 0), value=END)[places]
        image_of = captions.image_of[by_step.texts]
        words = RowsByImage(image_of, device)
        rows = {count: RowsByImage(image_of[:count], device) for count in set(by_step.counts)}

        inputs, notes = self.before(context, previous, words)
        state = tuple(part.index_select(0, words.image_of[: by_step.counts[0]]) for part in state)
        outputs, recurrent_notes = [], []
        for count, piece in zip(by_step.counts, inputs.split(by_step.counts), strict=True):
            output, state, noted = self.recur(context, piece, tuple(part[:count] for part in state), rows[count])
            outputs.append(output)
            recurrent_notes.append(noted)
        logits, last_notes = self.after(context, torch.cat(outputs), previous, words)
        notes |= {name: torch.cat([noted[name] for noted in recurrent_notes]) for name in recurrent_notes[0]}
        return Reading(captions, send(captions.image_of, device), places, logits, notes | last_notes)

    def step(self, context: Context, previous: Tensor, state: State, rows: RowsByImage) -> tuple[Tensor, State]:
        """The log-probabilities of the next word, (rows, vocabulary), for decoding."""
        output, state, _ = self.recur(context, self.before(context, previous, rows)[0], state, rows)
        return without_special_words(self.after(context, output, previous, rows)[0]).log_softmax(dim=1), state

    def start_from_prior(self, word_counts: Tensor) -> None:
        with torch.no_grad():
            self.word_bias.copy_((word_counts + 0.1).log() - word_counts.sum().log())
