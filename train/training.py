"""`train`: from datasets and settings to a run."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import as_paths, write_json
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import RUN
from regionfeat.data.hardware import choose_device
from regionfeat.data.run import BEST, LAST, VOCABULARY, best_epoch, read_metrics
from regionfeat.train.examples import BLIND_FEATURE_WIDTH, Examples, read_examples
from regionfeat.train.heads import head_class
from regionfeat.train.heads.base import Head, Sizes
from regionfeat.train.loop import Trainer
from regionfeat.train.run import inputs_used
from regionfeat.train.schedule import Schedule, holdout_count
from regionfeat.train.scores import percent
from regionfeat.train.settings import Settings
from regionfeat.train.vocabulary import Vocabulary

_LEARNED_WORD_WIDTH = 300

_log = logging.getLogger(__name__)


class TrainingReport(NamedTuple):
    epochs: int
    best_epoch: int
    val_accuracy: float | None


def train_head(
    datasets: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    head: str,
    out: str | os.PathLike[str],
    *,
    val: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> TrainingReport:
    """Train a head, or carry on with a run that was stopped.

    Args:
        datasets: one or more, trained on together.
        head: the head's name, such as "topdown".
        out: the run's folder.
        val: chooses the best checkpoint. By default a share of the training images does.
        settings: values to override, such as {"epochs": 10, "blind": True}.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        overwrite: start afresh in a folder that holds a run.
    """
    chosen = head_class(head).defaults.overridden(settings or {})
    place = torch.device(choose_device(device, torch.cuda.device_count() if torch.cuda.is_available() else 0))
    sources = [Dataset(path) for path in as_paths(datasets)]
    judges = [] if val is None else [Dataset(val)]
    _require_alike(sources, judges, chosen)

    table = read_examples(sources)
    held_out = read_examples(judges) if judges else None
    if held_out is None:
        table, held_out = _hold_out(table, chosen)
    vocabulary = Vocabulary.from_examples(table, chosen.most_answers)
    training = Examples(sources, table, vocabulary, chosen)
    validation = Examples(judges or sources, held_out, vocabulary, chosen) if len(held_out) else None
    del table, held_out
    schedule = Schedule.for_data(chosen, len(training))

    out = Path(out)
    with RUN.claim(out) as existing, torch.random.fork_rng([place] if place.type == "cuda" else []):
        model, sizes = _new_model(head, chosen, vocabulary, sources, training)
        manifest = _manifest(head, chosen, sizes, schedule, sources, judges)
        if existing and not overwrite and any((out / name).exists() for name in (BEST, LAST)):
            cure = "Use the same settings, another --out, or --overwrite"
            require_same(_identity(existing), _identity(manifest), f"{out} was started otherwise", cure)
            if not (out / LAST).exists() and len(read_metrics(out)) > 1:
                raise RegionfeatError(f"{out} cannot be resumed without its {LAST}; use another --out, or --overwrite")
        else:
            RUN.clear(out)
            RUN.write_manifest(out, manifest)
            write_json(out / VOCABULARY, vocabulary._asdict())
        counts = f"{len(training):,} questions, with {len(validation or ()):,} to validate"
        _log.info("Training %s on %s, in batches of %d, on %s", head, counts, schedule.batch_size, place)
        _log.info("Its %s answers allow a training accuracy of %.1f%%", sizes.answers, percent(training.best_credit()))
        epochs = Trainer(out, model.to(place), chosen, schedule, vocabulary.answers, training, validation, place).fit()
    best = best_epoch(epochs)
    return TrainingReport(len(epochs), best["epoch"], best.get("val_accuracy"))


def _require_alike(sources: Sequence[Dataset], judges: Sequence[Dataset], settings: Settings) -> None:
    first = sources[0]
    for dataset in (*sources, *judges):
        if not dataset.has_answers():
            raise RegionfeatError(f"{dataset.path} has questions without answers; prepare it with its annotations file")
        expected, found = (inputs_used(settings, other.manifest) for other in (first, dataset))
        if dataset in sources:
            expected["vectors"], found["vectors"] = (d.manifest["preparation"]["vectors"] for d in (first, dataset))
        require_same(expected, found, f"{dataset.path} does not go with {first.path}", "Prepare them alike")


def _hold_out(table: pa.Table, settings: Settings) -> tuple[pa.Table, pa.Table]:
    """Split by image, so that no picture is on both sides."""
    images = table["image"].unique().sort()
    chosen = np.random.default_rng(settings.seed).permutation(len(images))[: holdout_count(settings, len(images))]
    held = pc.is_in(table["image"], images.take(chosen))
    return table.filter(pc.invert(held)), table.filter(held)


def _new_model(
    head: str, settings: Settings, vocabulary: Vocabulary, sources: Sequence[Dataset], training: Examples
) -> tuple[Head, Sizes]:
    known = [found for dataset in sources if (found := dataset.word_vectors())]
    word_width = known[0].vectors.shape[1] if known else _LEARNED_WORD_WIDTH
    feature_width = BLIND_FEATURE_WIDTH if settings.blind else sources[0].store.feature_width
    sizes = Sizes(len(vocabulary.words), word_width, feature_width, len(vocabulary.answers))
    torch.manual_seed(settings.seed)
    model = head_class(head)(settings, sizes)
    numbers = {word: number for number, word in enumerate(vocabulary.words)}
    for words, vectors in known:
        rows = [row for row, word in enumerate(words) if word in numbers]
        model.embedding.weight.data[[numbers[words[row]] for row in rows]] = torch.from_numpy(vectors[rows])
    model.start_from_prior(training.mean_targets())
    return model, sizes


def _manifest(
    head: str,
    settings: Settings,
    sizes: Sizes,
    schedule: Schedule,
    sources: Sequence[Dataset],
    judges: Sequence[Dataset],
) -> dict[str, Any]:
    first = sources[0]
    return {
        "head": head,
        "settings": asdict(settings),
        "sizes": sizes._asdict(),
        "schedule": schedule._asdict(),
        "fingerprint": first.manifest["fingerprint"],
        "extraction": {name: first.store.manifest[name] for name in ("weights", "precision", "dtype")},
        "preparation": first.manifest["preparation"],
        "training_data": [dataset.digest() for dataset in sources],
        "validation_data": [dataset.digest() for dataset in judges],
    }


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """What must be unchanged for a run to be resumed."""
    return {**manifest["settings"], **{name: manifest[name] for name in ("head", "training_data", "validation_data")}}
