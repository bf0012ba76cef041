"""The page of a run: its curves, its scores, and some right and wrong answers with their attention."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.dataset.reader import EXAMPLE_SCHEMA, Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.run_files import best_epoch, early_stop, read_metrics
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.pages.caption_review import review_captions
from regionfeat.pages.cards import AnswerCard, answer_card
from regionfeat.pages.data_pages import origin, rows_by_image
from regionfeat.pages.drawing.curve import draw_curve
from regionfeat.pages.photos import PhotoFinder
from regionfeat.pages.rendering import Page
from regionfeat.pages.sampling import PageSettings, named_images
from regionfeat.train.answering.attention import explain
from regionfeat.train.engine.devices import training_device
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.run import Run
from regionfeat.train.scoring.accuracy import answer_scores, mean_by, percent
from regionfeat.train.scoring.unseen import Questions, answers_to, questions_for, trained_on_examples, with_unseen
from regionfeat.train.settings import HeadChoices

MOST_SCORED = 5000

_CURVES = {"loss": "Training loss", "val_accuracy": "Validation accuracy (%)", "val_cider": "Validation CIDEr-D"}
_TYPES = {"answer_type": "By answer type", "question_type": "By question type"}

_log = logging.getLogger(__name__)


def run_page(path: Path, settings: PageSettings, dataset: Path | None, head: HeadChoices, device: str | None) -> Page:
    run, epochs = Run(path, training_device(device), head), read_metrics(path)
    best, manifest = best_epoch(epochs) if epochs else Metrics(step=0), run.manifest
    schedule, sees_graphs = manifest.schedule, run.settings.uses_graphs and not run.settings.blind
    facts = {
        "Head": f"{manifest.head}, blind" if run.settings.blind else manifest.head,
        "Best epoch": f"{best.epoch} of {len(epochs)}" if epochs else None,
        "Training": "not finished" if early_stop(path, manifest) else None,
        "Partial": "; ".join(manifest.partial) or None,
        "Validated on": "photos that it was trained on" if manifest.validated_on_training_photos else None,
        "Validation accuracy": None if best.val_accuracy is None else f"{best.val_accuracy:.1f}%",
        "Validation CIDEr-D": None if best.val_cider is None else f"{best.val_cider:.1f}",
        "Answers": f"{run.sizes.answers:,}" if run.sizes.answers else None,
        "Recipe": f"{schedule.optimizer} at {schedule.learning_rate:g}, batches of {schedule.batch_size}",
        **origin(manifest.fingerprint),
        "Scene graphs": manifest.preparation.scene_graphs if sees_graphs else None,
    }
    curves = {
        title: draw_curve({number: getattr(epoch, name) for number, epoch in enumerate(epochs, start=1)})
        for name, title in _CURVES.items()
        if getattr(best, name) is not None
    }
    content: dict[str, Any] = {"curves": curves, "best_epoch": best.epoch, "questions": None}
    try:
        questions = questions_for(run, dataset)
        run.require_suitable(questions.dataset)
        photos = PhotoFinder(questions.dataset.store, settings.photos)
    except RegionfeatError as error:
        if dataset or settings.ids:
            raise
        _log.warning("Showing only the curves; --dataset adds scores and examples. The cause: %s", error)
    else:
        content |= {"questions": questions, "dataset_name": questions.dataset.path.resolve().name, "settings": settings}
        content |= (review_captions if run.settings.task == "captioning" else _review)(run, questions, photos, settings)
    return Page("run", path.resolve().name, facts, content)


def _review(run: Run, questions: Questions, photos: PhotoFinder, settings: PageSettings) -> dict[str, Any]:
    dataset, rows, scores = questions.dataset, questions.rows, None
    table = dataset.examples(["image", "answers", "credits", "scored", *_TYPES])
    groups = _by_id(dataset, table, settings) if settings.ids else {}
    if dataset.has_answers() and len(eligible := rows[table["scored"].to_numpy()[rows]]):
        rows = np.array(settings.draw(eligible.tolist(), MOST_SCORED))
        answers, seen = answers_to([run], dataset, rows).answers, trained_on_examples([run], dataset)
        credits = answer_scores(answers, table.take(rows), dataset.format, dataset.match)
        scores = {"total": len(eligible)} | with_unseen(
            None if seen is None else seen[rows], len(rows), lambda some: _scores(credits[some], table.take(rows[some]))
        )
        groups = groups or _right_and_wrong(rows[credits > 0].tolist(), rows[credits == 0].tolist(), settings)
    groups = groups or {"Answers": settings.draw(rows.tolist(), settings.sample)}
    cards = iter(_cards(run, dataset, np.array([row for group in groups.values() for row in group]), photos))
    return {
        "scores": scores,
        "groups": {title: [next(cards) for _ in group] for title, group in groups.items() if group},
    }


def _by_id(dataset: Dataset, table: pa.Table, settings: PageSettings) -> dict[str, list[int]]:
    named = named_images(table["image"].unique().to_pylist(), settings.ids, dataset.path)
    return {"Answers": np.flatnonzero(among(table["image"], named).to_numpy()).tolist()}


def _right_and_wrong(right: list[int], wrong: list[int], settings: PageSettings) -> dict[str, list[int]]:
    """Half of each, unless one kind is short."""
    mistakes = settings.draw(wrong, max(settings.sample // 2, settings.sample - len(right)))
    return {"Right answers": settings.draw(right, settings.sample - len(mistakes)), "Wrong answers": mistakes}


def _scores(credits: NDArray[np.float64], table: pa.Table) -> dict[str, Any]:
    """Each type comes with its accuracy and its count, the commonest first."""
    by_type = {}
    for name, title in _TYPES.items():
        types = table[name].to_pylist()
        if means := mean_by(credits, types):
            by_type[title] = [
                (kind, means[kind], count) for kind, count in Counter(types).most_common() if kind in means
            ]
    return {"examples": len(credits), "accuracy": percent(credits), "by_type": by_type}


def _cards(run: Run, dataset: Dataset, rows: Rows, photos: PhotoFinder) -> list[AnswerCard]:
    table, explanations = (
        dataset.examples(EXAMPLE_SCHEMA.names).take(rows),
        explain(run, run.examples(dataset, rows), dataset.format),
    )
    answers = [explanation.answer for explanation in explanations]
    credits = answer_scores(answers, table, dataset.format, dataset.match).tolist()
    prepared, cards = rows_by_image(dataset.images(), table["image"].to_pylist()), []
    for question, explanation, credit in zip(table.to_pylist(), explanations, credits, strict=True):
        regions, earned = dataset.store[question["image"]], credit if question["answers"] else None
        cards.append(
            answer_card(question, prepared[regions.id][0], regions, photos.photo(regions), explanation, earned)
        )
    return cards
