"""What a run learns from, and what it is validated on meanwhile."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from msgspec.structs import replace

from regionfeat.data.dataset.answers import finest
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.train.answering.prediction import EnsembleMember, predict
from regionfeat.train.batch import Batch
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.heads.base import Head
from regionfeat.train.inputs.answer_list import commonest_answers, given_answers, leading_datasets
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.graphs import label_words, node_words
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import Split
from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.scoring.accuracy import answer_scores, percent
from regionfeat.train.settings import Settings

_log = logging.getLogger(__name__)


@dataclass
class AnsweringObjective:
    images = 0  # Only a captioner needs the count.

    vocabulary: Vocabulary
    training: Examples
    validation: Examples | None
    references: pa.Table  # the validation questions
    validation_set: Dataset  # which they are of
    answers_saw_validation: bool

    @classmethod
    def read(
        cls, split: Split, answers: Sequence[Path], settings: Settings, known: Vocabulary | None = None
    ) -> "AnsweringObjective":
        """`known` is the vocabulary of a run that is fine-tuned, whose words are kept."""
        sources, validation_sets, table, held_out = (
            split.sources,
            split.validation_sets,
            split.training,
            split.validation,
        )
        most, match = settings.most_answers, finest(dataset.match for dataset in sources)
        if answers:
            answer_list = given_answers(answers, most, match)
        else:
            answer_list = commonest_answers(leading_datasets(sources), most, match)
        more_words = node_words(sources) if settings.uses_graphs else set()
        tokeniser = known.tokeniser if known else sources[0].tokeniser
        if settings.names_regions:
            more_words |= label_words(sources, tokeniser)
        vocabulary = Vocabulary.of(table, more_words, answer_list, match, tokeniser)
        if known:
            vocabulary = vocabulary._replace(words=known.with_words(vocabulary.words).words)
        training = Examples(sources, table, vocabulary, settings)
        if not training.credits.means.best:
            raise RegionfeatError(f"none of the {len(answer_list):,} answers fits a training question; check --answers")
        report_cut(table, settings.most_words, "questions")
        validation = Examples(validation_sets or sources, held_out, vocabulary, settings) if len(held_out) else None
        return cls(
            vocabulary,
            training,
            validation,
            held_out,
            (validation_sets or sources)[0],
            not (validation_sets or answers),
        )

    def summary(self) -> str:
        """With the answers' coverage: the accuracy of a head that always chose the best of them."""
        text = f"Its {len(self.vocabulary.answers):,} answers cover {_coverage(self.training)} training questions"
        if not self.validation:
            return text
        if self.answers_saw_validation:  # Their coverage would flatter it.
            return f"{text}, and {len(self.validation):,} more are held out"
        return f"{text} and {_coverage(self.validation)} validation questions"

    def start_from_prior(self, model: Head, device: torch.device) -> None:
        model.start_from_prior(self.training.credits.means.by_answer.to(device))

    def fit_first(self, model: Head, device: torch.device, arithmetic: Arithmetic) -> None:
        """An answering head has no part that is trained before the rest."""

    def loss(self, model: Head, rows: Rows, batch: Batch) -> torch.Tensor:
        return model.loss(model(batch).logits.float(), self.training.targets(rows, batch.regions.device))

    def validate(self, model: Head, device: torch.device, metrics: Metrics) -> Metrics:
        assert self.validation is not None
        predictions = predict(
            [EnsembleMember(model, self.validation, self.vocabulary)], device, self.validation_set.format
        )
        scores = answer_scores(predictions, self.references, self.validation_set.format, self.validation_set.match)
        return replace(metrics, val_accuracy=percent(scores))


def _coverage(examples: Examples) -> str:
    return f"{100 * examples.credits.means.best:.1f}% of {len(examples):,}"


def report_cut(examples: pa.Table, most_words: int, unit: str) -> None:
    lengths = pc.list_value_length(examples["words"]).to_numpy()
    if cut := int((lengths > most_words).sum()):
        counts = f"{cut:,} of {len(lengths):,} training {unit}"
        _log.warning("most_words=%d cuts %s short; --set most_words=%d reads all", most_words, counts, lengths.max())
