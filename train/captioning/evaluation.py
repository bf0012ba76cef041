"""The scores of captioning runs on a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from regionfeat.data.dataset import Dataset
from regionfeat.data.text import caption_tokens
from regionfeat.train.captioning.describing import Describer, by_image, describe
from regionfeat.train.captioning.java_scores import java_scores
from regionfeat.train.captioning.scores import score_captions, write_results
from regionfeat.train.examples import Examples, read_examples
from regionfeat.train.run import Run, require_suitable


def describer_of(run: Run, dataset: Dataset) -> tuple[Describer, list[list[list[str]]]]:
    """With a row for each of the dataset's images, and their references."""
    require_suitable(dataset, run.settings, run.manifest, run.path)
    images, references = by_image(read_examples([dataset], run.settings))
    return Describer(
        run.model, Examples([dataset], images, run.vocabulary, run.settings), run.vocabulary.words
    ), references


def caption_scores(
    runs: Sequence[Run], dataset: Dataset, predictions: Path | None, beam: int | None, java: bool
) -> dict[str, Any]:
    settings: Any = runs[0].settings.overridden({} if beam is None else {"beam": beam})
    describers, (references, *_) = zip(*(describer_of(run, dataset) for run in runs), strict=True)
    captions = describe(describers, settings.beam, settings.most_words, runs[0].device)
    if predictions:
        predictions.parent.mkdir(parents=True, exist_ok=True)
        image_ids = dataset.images(["image"])["image"].to_pylist()
        write_results(predictions, dataset, {i: caption.text for i, caption in zip(image_ids, captions, strict=True)})
    facts: dict[str, Any] = {"examples": len(captions)}
    if dataset.has_answers():
        candidates = [caption_tokens(caption.text) for caption in captions]  # as a scorer of the results file would
        scores = score_captions(candidates, references) | (java_scores(candidates, references) if java else {})
        facts |= {name: round(score, 2) for name, score in scores.items()}
    return facts | {"beam": settings.beam}
