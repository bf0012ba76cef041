"""`train`: from datasets and settings to a run."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from regionfeat.data.dataset import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import Paths, as_paths, digest, write_json
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import RUN
from regionfeat.data.run import BEST, LAST, VOCABULARY, best_epoch, read_metrics
from regionfeat.train.devices import repeatable, training_device
from regionfeat.train.examples import BLIND_FEATURE_WIDTH, Examples
from regionfeat.train.heads import head_class
from regionfeat.train.heads.base import Head, Sizes
from regionfeat.train.loop import Trainer
from regionfeat.train.run import require_suitable
from regionfeat.train.schedule import Schedule
from regionfeat.train.settings import Settings, read_config
from regionfeat.train.training_data import TrainingData
from regionfeat.train.vocabulary import Vocabulary

_LEARNED_WORD_WIDTH = 300

_log = logging.getLogger(__name__)


class TrainingReport(NamedTuple):
    epochs: int
    best_epoch: int
    val_accuracy: float | None


def train_head(
    datasets: Paths,
    head: str,
    out: str | os.PathLike[str],
    *,
    val: str | os.PathLike[str] | None = None,
    answers: Paths = (),
    config: str | os.PathLike[str] | None = None,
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
        answers: list files, runs or datasets that fix the answers. By default, the first dataset's commonest.
        config: a TOML file of settings.
        settings: values that override the head's and the file's, such as {"epochs": 10, "blind": True}.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        overwrite: start afresh in a folder that holds a run.
    """
    chosen = (
        head_class(head).defaults.overridden(read_config(Path(config)) if config else {}).overridden(settings or {})
    )
    place = training_device(device)
    sources = [Dataset(path) for path in as_paths(datasets)]
    judges = [] if val is None else [Dataset(val)]
    _require_alike(sources, judges, chosen)
    data = TrainingData.read(sources, judges, as_paths(answers), chosen)
    vocabulary, training = data.vocabulary, data.training
    schedule = Schedule.for_data(chosen, len(training))

    out = Path(out)
    with RUN.claim(out) as existing, repeatable(place):
        model, sizes = _new_model(head, chosen, vocabulary, sources, training)
        manifest = _manifest(head, chosen, sizes, schedule, sources, judges) | {"answers": digest(vocabulary.answers)}
        locations = {"datasets": {"training": _seen_from(out, sources), "validation": _seen_from(out, judges)}}
        if existing and not overwrite and any((out / name).exists() for name in (BEST, LAST)):
            cure = "Use the same settings, another --out, or --overwrite"
            require_same(_identity(existing), _identity(manifest), f"{out} was started otherwise", cure)
            if not (out / LAST).exists() and len(read_metrics(out)) > 1:
                raise RegionfeatError(f"{out} cannot be resumed without its {LAST}; use another --out, or --overwrite")
            RUN.write_manifest(out, existing | locations)  # which may have moved
        else:
            RUN.clear(out)
            RUN.write_manifest(out, manifest | locations)
            write_json(out / VOCABULARY, vocabulary._asdict())
        validate = partial(data.validate, model, place) if data.validation else None
        trainer = Trainer(out, model.to(place), chosen, schedule, training, validate, place)
        _log.info("Training %s on %s, in batches of %d. %s", head, place, schedule.recipe.batch_size, data.summary())
        epochs = trainer.fit()
    best = best_epoch(epochs)
    return TrainingReport(len(epochs), best["epoch"], best.get("val_accuracy"))


def _require_alike(sources: Sequence[Dataset], judges: Sequence[Dataset], settings: Settings) -> None:
    first = sources[0]
    for dataset in (*sources, *judges):
        if not dataset.has_answers():
            raise RegionfeatError(f"{dataset.path} has questions without answers; give them answers, or leave them out")
        require_suitable(dataset, settings, first.manifest, first.path)
    for dataset in sources:
        expected, found = ({"vectors": other.manifest["preparation"]["vectors"]} for other in (first, dataset))
        require_same(expected, found, f"{dataset.path} does not go with {first.path}", "Prepare them alike")


def _new_model(
    head: str, settings: Settings, vocabulary: Vocabulary, sources: Sequence[Dataset], training: Examples
) -> tuple[Head, Sizes]:
    known = [found for dataset in sources if (found := dataset.word_vectors())]
    word_width = known[0].vectors.shape[1] if known else _LEARNED_WORD_WIDTH
    feature_width = sources[0].store.feature_width if settings.uses_regions else BLIND_FEATURE_WIDTH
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
        "schedule": {**schedule.recipe._asdict(), "steps_per_epoch": schedule.steps_per_epoch},
        "fingerprint": first.manifest["fingerprint"],
        "extraction": {name: first.store.manifest[name] for name in ("weights", "precision", "dtype")},
        "preparation": first.manifest["preparation"],
        "answers_spelt_for": first.format,
        "training_data": [dataset.digest() for dataset in sources],
        "validation_data": [dataset.digest() for dataset in judges],
    }


def _seen_from(run: Path, datasets: Sequence[Dataset]) -> list[str]:
    """Relative paths, so that a run and its data can be moved together."""
    return [os.path.relpath(dataset.path.resolve(), run.resolve()) for dataset in datasets]


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """What must be unchanged for a run to be resumed."""
    return {
        **manifest["settings"],
        **{name: manifest[name] for name in ("head", "answers", "training_data", "validation_data")},
    }
