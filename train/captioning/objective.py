"""What a captioner learns from, and what it is validated on meanwhile."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.train.answering.objective import report_cut
from regionfeat.train.batch import END, PADDING, Batch, send
from regionfeat.train.captioning.attributes import WordBatches
from regionfeat.train.captioning.base import Captioner, CaptionSettings, without_special_words
from regionfeat.train.captioning.prediction import CaptionerInputs, by_image, generate_captions
from regionfeat.train.captioning.search import sample
from regionfeat.train.captioning.semantic import SemanticAttention
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import Split
from regionfeat.train.inputs.vocabulary import END_WORD, Vocabulary
from regionfeat.train.scoring.cider import CiderD

_ATTRIBUTE_BATCH_SIZE = 32
_MOST_ATTRIBUTE_STEPS = 10_000
_FUNCTION_WORDS = (
    "a an the and or but of in on at to for from by with into onto as while is are was be being has have it its 's "
    "his her their him them he she they who that this there some another other each one up down out off"
)


@dataclass
class CaptioningObjective:
    """Self-critical training has a row for each image, and otherwise there is one for each caption."""

    sources: Sequence[Dataset]
    settings: CaptionSettings
    vocabulary: Vocabulary
    captions: pa.Table  # those trained on
    training: Examples
    reward: CiderD | None
    validation: Examples | None
    references: list[list[list[str]]]  # of the validation images

    @classmethod
    def read(
        cls, split: Split, settings: CaptionSettings, known: Vocabulary | None = None, adds_words: bool = False
    ) -> "CaptioningObjective":
        """`known` is the vocabulary of a run that is continued."""
        sources, validation_sets, captions, held_out = (
            split.sources,
            split.validation_sets,
            split.training,
            split.validation,
        )
        vocabulary = Vocabulary.of_captions(captions, settings.fewest_uses, sources[0].tokeniser)
        if known:
            vocabulary = known.with_words(vocabulary.words) if adds_words else known
        if len(vocabulary.words) <= END + 1:
            raise RegionfeatError(f"no word is used {settings.fewest_uses} times in the captions; --set fewest_uses=1")
        report_cut(captions, settings.most_words, "captions")
        rows, reward = captions, None
        if settings.self_critical:
            rows, references = by_image(captions)
            # The end counts as a word, or stopping at "with a" would cost nothing.
            reward = CiderD([[[*caption, END_WORD] for caption in image] for image in references])
        images, references = by_image(held_out)
        validation = Examples(validation_sets or sources, images, vocabulary, settings) if references else None
        training = Examples(sources, rows, vocabulary, settings)
        return cls(sources, settings, vocabulary, captions, training, reward, validation, references)

    @property
    def images(self) -> int:
        return len(self.captions["image_row"].unique())

    def summary(self) -> str:
        validated = f", and is validated on {len(self.references):,} images" if self.references else ""
        how = "self-critically " if self.settings.self_critical else ""
        words = len(self.vocabulary.words) - END - 1
        return f"It learns {words:,} words {how}from {len(self.captions):,} captions{validated}"

    def start_from_prior(self, model: Captioner[Any], device: torch.device) -> None:
        model.start_from_prior(torch.from_numpy(self._word_counts()).to(device))

    def fit_first(self, model: Captioner[Any], device: torch.device, arithmetic: Arithmetic) -> None:
        """Semantic attention's attribute predictor is trained before the rest."""
        if isinstance(model, SemanticAttention):
            ranked = np.argsort(-self._word_counts(), kind="stable").tolist()
            barred = _FUNCTION_WORDS.split()
            candidates = [word for word in ranked if word > END and self.vocabulary.words[word] not in barred]
            model.predictor.fit(torch.tensor(candidates), partial(self._word_batches, device=device), arithmetic)

    def loss(self, model: Captioner[Any], rows: Rows, batch: Batch) -> Tensor:
        if self.reward is None:
            return model(batch).mean()
        # Self-critical (Rennie et al. 2017). A sample's baseline is the mean reward of its image's other samples.
        samples, temperature, words = self.settings.samples, self.settings.temperature, self.vocabulary.words
        context, state = model.eval().encode(batch)  # With dropout, the policy scored would not be the one sampled.
        captions = sample(
            model, context, state, batch.host_image_of.repeat_interleave(samples), self.settings.most_words, temperature
        )
        torch.clear_autocast_cache()  # Its copies of the weights were made for sampling, and would take no gradient.
        decoded = [[words[word] for word in row if word != PADDING] for row in captions.words.tolist()]
        rewards = torch.from_numpy(self.reward.scores(decoded, rows.repeat(samples).tolist())).float().view(-1, samples)
        advantages = (rewards - rewards.mean(dim=1, keepdim=True)).flatten() * samples / (samples - 1)
        reading = model.read(context, state, captions)
        log_chances = reading._replace(logits=without_special_words(reading.logits) / temperature).log_likelihoods()
        gain = (send(advantages, log_chances.device) * log_chances).mean()
        return gain.detach() - gain - rewards.mean().item()  # Its value is minus the mean reward.

    def validate(self, model: Captioner[Any], device: torch.device, metrics: Metrics) -> Metrics:
        assert self.validation is not None
        captioner = CaptionerInputs(model, self.validation, self.vocabulary.words)
        captions = generate_captions([captioner], self.settings.beam, self.settings.most_words, device)
        scores = CiderD(self.references).scores([caption.words for caption in captions], range(len(captions)))
        return replace(metrics, val_cider=round(100 * float(scores.mean()), 2))

    def _word_counts(self) -> NDArray[np.int64]:
        _, numbers = self.vocabulary.number_words(self.captions["words"]).take(np.arange(len(self.captions)))
        counts = np.bincount(numbers, minlength=len(self.vocabulary.words))
        counts[END] = len(self.captions)
        return counts

    def _word_batches(self, passes: int, device: torch.device) -> WordBatches:
        rows, references = by_image(self.captions)
        images, random = Examples(self.sources, rows, self.vocabulary, self.settings), np.random.default_rng(0)
        numbers = {word: number for number, word in enumerate(self.vocabulary.words)}
        batches = itertools.chain.from_iterable(images.shuffled(_ATTRIBUTE_BATCH_SIZE, random) for _ in range(passes))
        planned = list(itertools.islice(batches, _MOST_ATTRIBUTE_STEPS))

        def loaded() -> Iterator[tuple[Batch, Tensor]]:
            for chosen, batch in images.load(planned, device):
                said = (itertools.chain.from_iterable(references[row]) for row in sorted(chosen))  # the batch's order
                words = [torch.tensor([numbers.get(word, PADDING) for word in one], dtype=torch.long) for one in said]
                yield batch, send(pad_sequence(words, batch_first=True), device)

        return WordBatches(len(planned), loaded())
