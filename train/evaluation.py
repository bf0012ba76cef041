"""`evaluate`: a run's score on a dataset."""

import os
from typing import Any

import torch

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.hardware import choose_device
from regionfeat.train.prediction import predict
from regionfeat.train.run import Run
from regionfeat.train.scores import answer_scores, mean_by, percent


def evaluate_run(
    run: str | os.PathLike[str], dataset: str | os.PathLike[str], *, device: str | None = None
) -> dict[str, Any]:
    """Score the run's best checkpoint. Returns `examples`, `accuracy` (0-100) and `by_answer_type`."""
    place = torch.device(choose_device(device, torch.cuda.device_count() if torch.cuda.is_available() else 0))
    trained, questions = Run(run, place), Dataset(dataset)
    if not questions.has_answers():
        raise RegionfeatError(f"{questions.path} has no answers to score; prepare it with its annotations file")
    examples = trained.examples(questions)
    scores = answer_scores(predict(trained.model, examples, trained.vocabulary.answers, place), examples.references)
    return {
        "examples": len(examples),
        "left_out_without_image": questions.manifest["annotations"]["without_image"],
        "accuracy": percent(scores),
        "by_answer_type": mean_by(scores, questions.examples(["answer_type"])["answer_type"].to_pylist()),
        "head": trained.manifest["head"],
        "blind": trained.settings.blind,
    }
