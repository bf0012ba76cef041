"""Which photos a run is trained on, and which choose its best checkpoint."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regionfeat.data.dataset.overlap import NEEDS_IMAGE_DATA, is_among, known_names, may_hide_shared, names_of_rows
from regionfeat.data.dataset.reader import Dataset
from regionfeat.train.engine.holdout import held_out_rows
from regionfeat.train.inputs.examples import read_examples
from regionfeat.train.settings import Settings

_HOLDOUT_SHARE = 0.1
_MOST_HELD_OUT_IMAGES = 2000

_log = logging.getLogger(__name__)


class Split(NamedTuple):
    """Rows of `read_examples`. Those for `validation` are of the `validation_sets`, or else of the `sources`."""

    sources: Sequence[Dataset]
    validation_sets: Sequence[Dataset]
    training: pa.Table
    validation: pa.Table
    photos: set[str]  # the names of all that the run will have been trained on
    validates_on_training_photos: bool


def split_examples(
    sources: Sequence[Dataset],
    validation_sets: Sequence[Dataset],
    settings: Settings,
    tokeniser: int,
    learnt: set[str],
    only_unseen: bool = True,
) -> Split:
    """With no `validation_sets`, some images are held out. `learnt` are the photos of an `--init` run."""
    training = read_examples(sources, settings, tokeniser)
    if validation_sets or settings.holdout != 0:
        _report_hidden_leak(sources, (validation_sets or sources)[0])
    if validation_sets:
        validation = read_examples(validation_sets, settings, tokeniser).filter(validation_sets[0].scored())
    else:
        training, validation = hold_out(training, sources, settings)
    photos = learnt | photos_of(training, sources)
    seen = is_among(validation_sets or sources, photos)[validation["image_row"].to_numpy()]
    if not seen.any():
        return Split(sources, validation_sets, training, validation, photos, False)
    count = f"{len(validation.filter(seen)['image_row'].unique()):,}"
    if only_unseen and not seen.all():
        cure = f". To train without them, prepare with --exclude {validation_sets[0].path}" if validation_sets else ""
        _log.warning("%s validation images are trained on too, so only the others choose the checkpoint%s", count, cure)
        return Split(sources, validation_sets, training, validation.filter(~seen), photos, False)
    _log.warning(
        "Warning: %s validation images are trained on too, which flatters the score; pass another --val", count
    )
    return Split(sources, validation_sets, training, validation, photos, True)


def photos_of(table: pa.Table, sources: Sequence[Dataset]) -> set[str]:
    return names_of_rows(sources, table["image_row"].unique().to_pylist())


def hold_out(table: pa.Table, sources: Sequence[Dataset], settings: Settings) -> tuple[pa.Table, pa.Table]:
    """Validate on some of the first dataset's images, and train on no dataset's questions about those photos."""
    # Copies of one photo have one checksum, and go to the same side.
    photos = sources[0].images(["checksum"])["checksum"].combine_chunks().dictionary_encode()
    count = len(photos.dictionary)
    held = held_out_rows(count, _holdout_count(settings, count), settings.seed)
    (chosen,) = np.nonzero(np.isin(photos.indices.to_numpy(), held))
    rows = table["image_row"].to_numpy()
    validated = np.isin(rows, chosen)
    if validated.any():
        validated[: len(sources[0])] &= sources[0].scored()
    return table.filter(~is_among(sources, names_of_rows(sources, chosen))[rows]), table.filter(validated)


def _holdout_count(settings: Settings, images: int) -> int:
    if settings.holdout is None:
        return min(int(_HOLDOUT_SHARE * images), _MOST_HELD_OUT_IMAGES)
    return min(math.ceil(settings.holdout * images), images - 1)


def _report_hidden_leak(sources: Sequence[Dataset], validation_set: Dataset) -> None:
    others = [dataset for dataset in sources if dataset is not validation_set]
    names = known_names([validation_set]) if others else set()
    if any(may_hide_shared(known_names([dataset]), names) for dataset in others):
        _log.warning("Warning: validation photos may be trained on under other numbers; %s", NEEDS_IMAGE_DATA)
