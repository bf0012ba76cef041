"""A run's answers to the questions that it is to be judged on, for a person to look through."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.train.examples import Rows, read_examples
from regionfeat.train.prediction import Voter, predict
from regionfeat.train.run import Run
from regionfeat.train.training_data import hold_out


class Questions(NamedTuple):
    """Rows of a dataset's examples, and what they were to the run."""

    dataset: Dataset
    rows: Rows
    role: Literal["validation", "held-out", "training", "other"]


def questions_for(run: Run, chosen: Path | None) -> Questions:
    """Those of `chosen`, or of the run's own validation data. Of its training data, the held-out ones if any were."""
    dataset = own_dataset(run) if chosen is None else Dataset(chosen)
    rows, identity = np.arange(len(dataset)), dataset.digest()
    training, validation = run.manifest["training_data"], run.manifest["validation_data"]
    if identity == training[0] and not validation:
        numbered = read_examples([dataset], run.settings).append_column("row", [rows])
        if len(held_out := hold_out(numbered, [dataset], run.settings)[1]):
            return Questions(dataset, held_out["row"].to_numpy(), "held-out")
    return Questions(
        dataset, rows, "training" if identity in training else "validation" if identity in validation else "other"
    )


def answers_to(run: Run, dataset: Dataset, rows: Rows) -> list[str]:
    return predict([Voter(run.model, run.examples(dataset, rows), run.vocabulary.answers)], run.device, dataset.format)


def own_dataset(run: Run) -> Dataset:
    side = "validation" if run.manifest["validation_data"] else "training"
    dataset = Dataset((run.path.resolve() / run.manifest["datasets"][side][0]).resolve())
    if dataset.digest() != run.manifest[f"{side}_data"][0]:
        raise RegionfeatError(f"{dataset.path} has been prepared otherwise since {run.path} was trained")
    return dataset
