"""`evaluate`: the scores of a run, or of an ensemble."""

import itertools
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import new_file_path
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.manifests.run_files import early_stop
from regionfeat.data.manifests.schemas import partial_fact
from regionfeat.train.engine.arithmetic import choose_arithmetic
from regionfeat.train.engine.devices import training_device
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.run import Run
from regionfeat.train.scoring.accuracy import answer_scores, mean_by, percent
from regionfeat.train.scoring.captions import caption_scores
from regionfeat.train.scoring.prediction_files import write_answers
from regionfeat.train.scoring.unseen import answers_to, trained_on_examples, with_unseen
from regionfeat.train.scoring.wups import THRESHOLDS, Wups
from regionfeat.train.settings import HeadChoices

_log = logging.getLogger(__name__)


def evaluate_run(
    runs: Paths,
    dataset: str | os.PathLike[str],
    *,
    head: HeadChoices = None,
    predictions: str | os.PathLike[str] | None = None,
    wups: bool = False,
    beam: int | None = None,
    java: bool = True,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score the best checkpoint. Returns `examples`, and `accuracy` (0-100) or a captioner's scores (x100).

    `trained_on` counts the examples whose photo a run was trained on. If there are any, `unseen` scores the rest.

    Args:
        runs: one, or several to ensemble.
        dataset: the questions. One without answers needs `predictions`, and has no scores.
        head: the code of a run of your own head, as for `train_head`; or several.
        predictions: a file to write: .csv or .parquet for error analysis, or else JSON for the data set's test server.
        wups: also give WUPS at 0.9 and 0.0.
        beam: a captioner's beam width. By default, the first run's.
        java: False leaves out METEOR and SPICE, which are given where pycocoevalcap can run them.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        overwrite: replace the predictions file.
    """
    place, questions = training_device(device), Dataset(dataset)
    if predictions is None and not questions.has_answers():
        raise RegionfeatError(
            f"{questions.path} has nothing to score against; pass --predictions FILE to write the run's"
        )
    file = None if predictions is None else new_file_path(predictions, "predictions", overwrite)
    if wups and questions.task == "captioning":
        raise SettingError(f"--wups is for questions, and {questions.path} is for captioning")
    if beam is not None and questions.task == "answering":
        raise SettingError(f"--beam is for captions, and {questions.path} is for answering")
    closeness = Wups() if wups else None
    members = [Run(path, place, head) for path in as_paths(runs)]
    for run in members:
        if stop := early_stop(run.path, run.manifest):
            _log.warning("Warning: %s %s; the same `train` would finish it", run.path, stop)
    gaps = [gap for run in members for gap in run.gaps()]
    gaps += [f"{questions.path.resolve().name}: {reason}" for reason in questions.gaps]
    with choose_arithmetic("fp32", place, members[0].model).products():
        if questions.task == "captioning":
            facts = caption_scores(members, questions, file, beam, java)
        else:
            # Of GQA's 14 million questions, only a million are scored.
            rows = np.arange(len(questions)) if file else np.flatnonzero(questions.scored())
            predicted = answers_to(members, questions, None if len(rows) == len(questions) else rows)
            if file:
                write_answers(file, questions, predicted)
            facts = _answer_facts(members, questions, rows, predicted.answers, closeness)
    if left_out := questions.manifest.annotations.without_image:
        facts["left_out_without_image"] = left_out
    facts["head"] = "+".join(run.manifest.head for run in members)
    facts["blind"] = all(run.settings.blind for run in members)
    if any(run.settings.uses_graphs and not run.settings.blind for run in members):
        facts["scene_graphs"] = questions.manifest.preparation.scene_graphs
    return facts | partial_fact(gaps)


def _answer_facts(
    runs: Sequence[Run], dataset: Dataset, rows: Rows, answers: Sequence[str], wups: Wups | None
) -> dict[str, Any]:
    """`answers` are to those `rows`, which include all that are scored."""
    seen = trained_on_examples(runs, dataset)
    if not dataset.has_answers():
        return with_unseen(seen, len(answers), lambda rows: {"examples": len(rows)})
    blocks = dataset.example_blocks(["answers", "credits", "answer_type", "question_type", "scored"])
    table, is_scored = pa.concat_tables(block.filter(block["scored"]) for block in blocks), dataset.scored()
    scored = list(itertools.compress(answers, is_scored[rows]))

    def score(some: Rows) -> dict[str, Any]:
        return _scores(dataset, table.take(some), [scored[row] for row in some], wups)

    return with_unseen(None if seen is None else seen[is_scored], len(scored), score) | {"match": dataset.match}


def _scores(dataset: Dataset, table: pa.Table, answers: Sequence[str], wups: Wups | None) -> dict[str, Any]:
    scores = answer_scores(answers, table, dataset.format, dataset.match)
    facts: dict[str, Any] = {"examples": len(table), "accuracy": percent(scores)}
    if dataset.format == "table" and dataset.match == "vqa":  # which takes B+ for B-
        facts["exact_accuracy"] = percent(answer_scores(answers, table, dataset.format, "exact"))
    for threshold in THRESHOLDS if wups else ():
        pairs = zip(answers, table["answers"].to_pylist(), strict=True)
        facts[f"wups_{threshold}"] = percent([wups(answer, true, threshold) for answer, true in pairs if wups])
    by_type = {f"by_{name}": mean_by(scores, table[name].to_pylist()) for name in ("answer_type", "question_type")}
    return facts | {name: means for name, means in by_type.items() if means}
