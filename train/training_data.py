"""What a run learns from, and what it is judged on meanwhile."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.overlap import NEEDS_IMAGE_DATA, count_shared, known_names, may_hide_shared, shared_with_rows
from regionfeat.train.answer_list import commonest_answers, given_answers, leading_datasets
from regionfeat.train.batch import Batch
from regionfeat.train.examples import Examples, Rows, read_examples
from regionfeat.train.graphs import node_words
from regionfeat.train.heads.base import Head
from regionfeat.train.prediction import Voter, predict
from regionfeat.train.schedule import holdout_count
from regionfeat.train.scores import answer_scores, percent
from regionfeat.train.settings import Settings
from regionfeat.train.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


@dataclass
class TrainingData:
    score_name = "accuracy"
    images = 0  # Only a captioner needs the count.

    vocabulary: Vocabulary
    training: Examples
    validation: Examples | None
    references: pa.ChunkedArray  # the validation questions' answers
    format: str  # of their data set
    answers_saw_validation: bool

    @classmethod
    def read(
        cls, sources: Sequence[Dataset], judges: Sequence[Dataset], answers: Sequence[Path], settings: Settings
    ) -> "TrainingData":
        """With no `judges`, some of the sources' images are held out."""
        most = settings.most_answers
        answer_list = given_answers(answers, most) if answers else commonest_answers(leading_datasets(sources), most)
        table, held_out = split_examples(sources, judges, settings)
        vocabulary = Vocabulary.of(table, node_words(sources) if settings.uses_graphs else set(), answer_list)
        training = Examples(sources, table, vocabulary, settings)
        if not training.best_credit.any():
            raise RegionfeatError(f"none of the {len(answer_list):,} answers fits a training question; check --answers")
        validation = Examples(judges or sources, held_out, vocabulary, settings) if len(held_out) else None
        format = (judges or sources)[0].format
        return cls(vocabulary, training, validation, held_out["answers"], format, not (judges or answers))

    def summary(self) -> str:
        """With the answers' coverage: the accuracy of a head that always chose the best of them."""
        text = f"Its {len(self.vocabulary.answers):,} answers cover {_coverage(self.training)} training questions"
        if not self.validation:
            return text
        if self.answers_saw_validation:  # Their coverage would flatter it.
            return f"{text}, and {len(self.validation):,} more are held out"
        return f"{text} and {_coverage(self.validation)} validation questions"

    def begin(self, model: Head, device: torch.device) -> None:
        """Ready a new model."""
        model.start_from_prior(self.training.mean_targets().to(device))

    def loss(self, model: Head, rows: Rows, batch: Batch) -> torch.Tensor:
        return model.loss(model(batch).logits.float(), self.training.targets(rows, batch.regions.device))

    def validate(self, model: Head, device: torch.device) -> float:
        assert self.validation is not None
        predictions = predict([Voter(model, self.validation, self.vocabulary.answers)], device, self.format)
        return percent(answer_scores(predictions, self.references, self.format))


def split_examples(
    sources: Sequence[Dataset], judges: Sequence[Dataset], settings: Settings
) -> tuple[pa.Table, pa.Table]:
    """The rows to train on, and those to validate on: the `judges`', or else some of the sources' images."""
    table = read_examples(sources, settings)
    if judges or settings.holdout != 0:
        _report_hidden_leak(sources, (judges or sources)[0])
    if not judges:
        return hold_out(table, sources, settings)
    _report_leak(sources, judges[0])
    return table, read_examples(judges, settings).filter(judges[0].scored())


def _coverage(examples: Examples) -> str:
    return f"{percent(examples.best_credit):.1f}% of {len(examples):,}"


def _report_leak(sources: Sequence[Dataset], judge: Dataset) -> None:
    names = known_names([judge])
    for dataset in sources:
        if shared := count_shared(dataset, names):
            cure = f"To drop them, prepare it with --exclude {judge.path}"
            _log.warning(
                "Warning: %s images of %s are also in the validation data. %s", f"{shared:,}", dataset.path, cure
            )


def _report_hidden_leak(sources: Sequence[Dataset], judge: Dataset) -> None:
    others = [dataset for dataset in sources if dataset is not judge]
    names = known_names([judge]) if others else set()
    if any(may_hide_shared(known_names([dataset]), names) for dataset in others):
        _log.warning("Warning: validation photos may be trained on under other numbers; %s", NEEDS_IMAGE_DATA)


def hold_out(table: pa.Table, sources: Sequence[Dataset], settings: Settings) -> tuple[pa.Table, pa.Table]:
    """Validate on some of the first dataset's images, and train on no dataset's questions about those photos."""
    # Copies of one photo have one checksum, and go to the same side.
    photos = sources[0].images(["checksum"])["checksum"].combine_chunks().dictionary_encode()
    count = len(photos.dictionary)
    held = np.random.default_rng(settings.seed).permutation(count)[: holdout_count(settings, count)]
    (chosen,) = np.nonzero(np.isin(photos.indices.to_numpy(), held))
    rows = table["image_row"].to_numpy()
    judged = np.isin(rows, chosen)
    if judged.any():
        judged[: len(sources[0])] &= sources[0].scored()
    return table.filter(~shared_with_rows(sources, chosen)[rows]), table.filter(judged)
