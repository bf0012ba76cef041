"""What a dataset's examples were to a run: trained on, held out or unseen."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.dataset.overlap import NEEDS_IMAGE_DATA, is_among, known_names, may_hide_shared
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.manifests.run_files import PHOTOS
from regionfeat.train.answering.prediction import EnsembleMember, Predictions, likeliest_answers
from regionfeat.train.inputs.examples import read_examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import hold_out
from regionfeat.train.run import Run

_log = logging.getLogger(__name__)


class Questions(NamedTuple):
    """Rows of a dataset's examples, and what they were to the run."""

    dataset: Dataset
    rows: Rows
    role: Literal["validation", "held-out", "training", "other"]


def questions_for(run: Run, chosen: Path | None) -> Questions:
    """Those of `chosen`, or of the run's own validation data. Of its training data, the held-out ones if any were."""
    dataset = run.validation_dataset() if chosen is None else Dataset(chosen)
    rows, identity = np.arange(len(dataset)), dataset.digest()
    training, validation = run.manifest.training_data, run.manifest.validation_data
    if identity == training[0] and not validation:
        numbered = read_examples([dataset], run.settings).append_column("row", [rows])
        if len(held_out := hold_out(numbered, [dataset], run.settings)[1]):
            return Questions(dataset, held_out["row"].to_numpy(), "held-out")
    return Questions(
        dataset, rows, "training" if identity in training else "validation" if identity in validation else "other"
    )


def answers_to(runs: Sequence[Run], dataset: Dataset, rows: Rows | None) -> Predictions:
    ensemble = [EnsembleMember(run.model, run.examples(dataset, rows), run.vocabulary) for run in runs]
    return likeliest_answers(ensemble, runs[0].device, dataset.format)


def trained_on_images(runs: Sequence[Run], dataset: Dataset) -> NDArray[np.bool_] | None:
    """For each of the dataset's images, whether any of the runs was trained on its photo. None if one cannot say."""
    photos: set[str] = set()
    for run in runs:
        if run.photos is None:
            if not run.manifest.begun_in_version_1:  # which never had the file, so nothing is amiss
                _log.warning(
                    "%s has no %s to say what it was trained on, so this score may be of that", run.path, PHOTOS
                )
            return None
        photos |= run.photos
    if may_hide_shared(photos, known_names([dataset])):
        _log.warning("Warning: these photos may have been trained on under other numbers; %s", NEEDS_IMAGE_DATA)
    return is_among([dataset], photos)


def trained_on_examples(runs: Sequence[Run], dataset: Dataset) -> NDArray[np.bool_] | None:
    """The same for each of its examples."""
    if (seen := trained_on_images(runs, dataset)) is None:
        return None
    images = dataset.images(["image"])["image"].combine_chunks()
    blocks = dataset.example_blocks(["image"])
    return np.concatenate([seen[pc.index_in(block["image"], images).to_numpy()] for block in blocks])


def with_unseen(seen: NDArray[np.bool_] | None, count: int, score: Callable[[Rows], dict[str, Any]]) -> dict[str, Any]:
    """The scores of all `count` examples; how many were `seen` in training; and if any were, the scores of the rest."""
    facts = score(np.arange(count))
    facts["trained_on"] = None if seen is None else int(seen.sum())
    if seen is not None and seen.any():
        facts["unseen"] = {"examples": 0} if seen.all() else score(np.flatnonzero(~seen))
    return facts
