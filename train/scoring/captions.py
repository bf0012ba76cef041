"""The scores of captioning runs on a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.words import TOKENISER, caption_tokens
from regionfeat.data.io.result_tables import is_table
from regionfeat.train.captioning.prediction import CaptionerInputs, by_image, generate_captions
from regionfeat.train.inputs.examples import Examples, read_examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.run import Run
from regionfeat.train.scoring.caption_metrics import score_captions, write_results
from regionfeat.train.scoring.cider import CiderD
from regionfeat.train.scoring.java_scores import java_scores
from regionfeat.train.scoring.prediction_files import write_caption_table
from regionfeat.train.scoring.unseen import trained_on_images, with_unseen


def captioner_inputs(run: Run, dataset: Dataset) -> tuple[CaptionerInputs, list[list[list[str]]]]:
    """With a row for each of the dataset's images, and their references."""
    run.require_suitable(dataset)
    images, references = by_image(read_examples([dataset], run.settings, TOKENISER))
    return CaptionerInputs(
        run.model, Examples([dataset], images, run.vocabulary, run.settings), run.vocabulary.words
    ), references


def caption_scores(
    runs: Sequence[Run], dataset: Dataset, predictions: Path | None, beam: int | None, java: bool
) -> dict[str, Any]:
    settings: Any = runs[0].settings.overridden({} if beam is None else {"beam": beam})
    captioners, (references, *_) = zip(*(captioner_inputs(run, dataset) for run in runs), strict=True)
    captions = generate_captions(captioners, settings.beam, settings.most_words, runs[0].device)
    candidates = [caption_tokens(caption.text) for caption in captions]  # as a scorer of the results file would
    if predictions:
        image_ids = dataset.images(["image"])["image"].to_pylist()
        texts = {image: caption.text for image, caption in zip(image_ids, captions, strict=True)}
        predictions.parent.mkdir(parents=True, exist_ok=True)
        if is_table(predictions):
            ciders = 100 * CiderD(references).scores(candidates, range(len(texts))) if dataset.has_answers() else None
            write_caption_table(predictions, dataset, texts, ciders)
        else:
            write_results(predictions, dataset, texts)

    def score(rows: Rows) -> dict[str, Any]:
        scores = {}
        if dataset.has_answers():
            ours, theirs = [candidates[row] for row in rows], [references[row] for row in rows]
            scores = score_captions(ours, theirs) | (java_scores(ours, theirs) if java else {})
        return {"examples": len(rows)} | {name: round(value, 2) for name, value in scores.items()}

    return with_unseen(trained_on_images(runs, dataset), len(captions), score) | {"beam": settings.beam}
