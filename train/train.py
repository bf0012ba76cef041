"""`train`: from datasets and settings to a run."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from msgspec.structs import replace

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import digest, file_digest, local_output_path, write_json
from regionfeat.data.io.locations import Paths, as_paths, reference_to
from regionfeat.data.io.tables import write_table
from regionfeat.data.manifests.fingerprint import require_resumable, require_same
from regionfeat.data.manifests.folders import RUN, kind_name
from regionfeat.data.manifests.run_files import BEST, LAST, PHOTOS, VOCABULARY, best_epoch, read_metrics
from regionfeat.data.manifests.schemas import (
    DatasetPaths,
    Extraction,
    Facts,
    RunManifest,
    ScheduleSummary,
    Sizes,
)
from regionfeat.data.manifests.vocabulary import read_vocabulary
from regionfeat.train.answering.objective import AnsweringObjective
from regionfeat.train.captioning.base import CaptionSettings
from regionfeat.train.captioning.objective import CaptioningObjective
from regionfeat.train.engine.devices import repeatable, training_device
from regionfeat.train.inputs.examples import BLIND_FEATURE_WIDTH
from regionfeat.train.inputs.split import Split, split_examples
from regionfeat.train.models import model_class
from regionfeat.train.run import Run, require_suitable
from regionfeat.train.settings import Recipe, Settings, read_config
from regionfeat.train.task import HeadTask

_LEARNED_WORD_WIDTH = 300

_log = logging.getLogger(__name__)


class TrainingReport(NamedTuple):
    epochs: int
    best_epoch: int
    val_accuracy: float | None
    val_cider: float | None
    validated_on_training_photos: bool = False


def train_head(
    datasets: Paths,
    head: str | None,
    out: str | os.PathLike[str],
    *,
    val: str | os.PathLike[str] | None = None,
    answers: Paths = (),
    init: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> TrainingReport:
    """Train a head, or carry on with a run that was stopped.

    Args:
        datasets: one or more, trained on together.
        head: the head's name, such as "topdown". With `init` it may be None.
        out: the run's folder.
        val: chooses the best checkpoint. By default a share of the training images does.
        answers: list files, runs or datasets that fix the answers. By default, the first dataset's commonest.
        init: a trained captioner to continue from, by default self-critically.
        config: a TOML file of settings.
        settings: values that override the head's and the file's, such as {"epochs": 10, "blind": True}.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        overwrite: start afresh in a folder that holds a run, which is kept until the first epoch is done.
    """
    place, out = training_device(device), local_output_path(out, "a run")
    origin = None if init is None else Run(init, place)
    head, defaults = _head_and_defaults(head, origin, out)
    chosen = defaults.overridden(read_config(Path(config)) if config else {}).overridden(settings or {})
    sources = [Dataset(path) for path in as_paths(datasets)]
    validation_sets = [] if val is None else [Dataset(val)]
    if origin:
        validation_sets = _unseen_validation_sets(origin, sources, validation_sets, chosen)
    _require_alike(sources, validation_sets, chosen, origin)
    # A run of version 1 chose among its epochs on all the validation data, and its later epochs must compare.
    only_unseen = overwrite or kind_name(out) != RUN.name or not RUN.read_manifest(out).begun_in_version_1
    tokeniser = origin.vocabulary.tokeniser if origin else sources[0].tokeniser
    split = split_examples(
        sources, validation_sets, chosen, tokeniser, (origin and origin.photos) or set(), only_unseen
    )
    data = _read_data(split, as_paths(answers), chosen, origin)
    vocabulary, recipe = data.vocabulary, chosen.recipe_for(len(data.training))
    gaps = origin.gaps() if origin else []
    gaps += [
        f"{dataset.path.resolve().name}: {reason}"
        for dataset in (*sources, *validation_sets)
        for reason in dataset.gaps
    ]
    for gap in gaps:
        _log.warning("Partial data: %s", gap)

    with RUN.claim(out) as existing, repeatable(place):
        torch.manual_seed(chosen.seed)
        model, sizes = _continued(origin, chosen) if origin else _new_model(head, chosen, data, sources)
        first, store = sources[0], sources[0].store.manifest
        manifest = RunManifest(
            complete=False,
            partial=tuple(dict.fromkeys(gaps)),
            head=head,
            settings=asdict(chosen),
            sizes=sizes,
            schedule=ScheduleSummary(*recipe, math.ceil(len(data.training) / recipe.batch_size)),
            fingerprint=first.manifest.fingerprint,
            extraction=Extraction(store.weights, store.precision, store.dtype),
            preparation=first.manifest.preparation,
            answers_spelt_for=first.format,
            training_data=tuple(dataset.digest() for dataset in sources),
            validation_data=tuple(dataset.digest() for dataset in validation_sets),
            datasets=DatasetPaths(_seen_from(out, sources), _seen_from(out, validation_sets)),
            answers=digest(vocabulary.answers),
            vocabulary=digest(vocabulary._asdict()),
            init=file_digest(origin.path / BEST)[:16] if origin else None,
            validated_on_training_photos=split.validates_on_training_photos,
        )

        def start() -> None:
            RUN.clear(out)
            RUN.write_manifest(out, manifest)
            write_json(out / VOCABULARY, vocabulary._asdict())
            if origin is None or origin.photos is not None:
                write_table(out / PHOTOS, pa.table({"name": pa.array(sorted(split.photos), pa.string())}))

        has_checkpoint = any((out / name).exists() for name in (BEST, LAST))
        if existing and has_checkpoint and not overwrite:
            _require_resumable(out, existing, manifest)
            manifest = replace(existing, datasets=manifest.datasets)  # which may have moved
            RUN.update_manifest(out, manifest)
        elif not has_checkpoint:
            start()
        model.to(place)
        if not origin and (overwrite or not (out / LAST).exists()):
            data.begin(model, place)
        trainer = HeadTask(
            out, model, data, chosen, recipe, place, start if has_checkpoint and overwrite else None
        ).trainer()
        if not overwrite:
            trainer.resume(out)
        _log.info("Training %s on %s, in batches of %d. %s", head, place, recipe.batch_size, data.summary())
        epochs = trainer.fit()
        RUN.update_manifest(out, replace(manifest, complete=True))
    best = best_epoch(epochs)
    return TrainingReport(
        len(epochs), epochs.index(best) + 1, best.val_accuracy, best.val_cider, split.validates_on_training_photos
    )


def _head_and_defaults(head: str | None, origin: Run | None, out: Path) -> tuple[str, Settings]:
    if origin is None:
        if head is None:
            raise SettingError("name a head with --head, or a captioner to continue from with --init")
        return head, model_class(head).defaults
    own = origin.manifest.head
    if origin.settings.task != "captioning" or head not in (None, own):
        raise SettingError(f"--init continues a captioner with its own head, and {origin.path} is a run of {own}")
    if origin.path.resolve() == out.resolve():
        raise SettingError("--out must be another folder than --init, which is left as it is")
    return own, origin.settings.overridden({**dict.fromkeys(Recipe._fields), "self_critical": True})


def _unseen_validation_sets(
    origin: Run, sources: list[Dataset], validation_sets: list[Dataset], settings: Settings
) -> list[Dataset]:
    """Images held out now may be ones that `origin` has learnt, so its own validation data is the default."""
    learnt = origin.manifest.training_data
    if (validation_sets or sources)[0].digest() not in learnt or (not validation_sets and settings.holdout == 0):
        return validation_sets
    if not validation_sets and origin.manifest.validation_data:
        try:
            return [origin.validation_dataset()]
        except RegionfeatError as error:
            raise RegionfeatError(f"{error}. That was the validation data of {origin.path}; pass --val") from error
    return validation_sets


def _read_data(
    split: Split, answers: list[Path], settings: Settings, origin: Run | None
) -> AnsweringObjective | CaptioningObjective:
    if not isinstance(settings, CaptionSettings):
        return AnsweringObjective.read(split, answers, settings)
    if answers:
        raise SettingError("a captioner has no answers; leave out --answers")
    if settings.self_critical and origin is None:
        raise SettingError("self-critical training needs a trained captioner to start from; name one with --init")
    return CaptioningObjective.read(split, settings, origin.vocabulary if origin else None)


def _continued(origin: Run, settings: Settings) -> tuple[Any, Sizes]:
    # Other regions would put images in other folds, whose attributes were learnt from their own captions.
    fixed = ["blind", "fewest_uses", *(["attributes", "regions"] if hasattr(settings, "attributes") else [])]
    if changed := [name for name in fixed if getattr(settings, name) != getattr(origin.settings, name)]:
        raise SettingError(f"{changed[0]} cannot differ from that of {origin.path}")
    model = type(origin.model)(settings, origin.sizes)
    try:
        model.load_state_dict(origin.model.state_dict())
    except RuntimeError as error:
        raise SettingError(f"these settings give another network than that of {origin.path}; keep its own") from error
    return model, origin.sizes


def _require_alike(
    sources: Sequence[Dataset], validation_sets: Sequence[Dataset], settings: Settings, origin: Run | None
) -> None:
    first = sources[0]
    width = origin.sizes.features if origin else first.store.feature_width
    for dataset in (*sources, *validation_sets):
        require_suitable(dataset, settings, (origin or first).manifest, (origin or first).path, width)
        if not dataset.has_answers():
            lack = "questions without answers" if dataset.task == "answering" else "images without captions"
            raise RegionfeatError(f"{dataset.path} has {lack}; supply them, or leave those out")
    for dataset in sources:
        expected, found = ({"vectors": other.manifest.preparation.vectors} for other in (first, dataset))
        require_same(expected, found, f"{dataset.path} does not go with {first.path}", "Prepare them alike")


def _new_model(
    head: str, settings: Settings, data: AnsweringObjective | CaptioningObjective, sources: Sequence[Dataset]
) -> tuple[Any, Sizes]:
    vocabulary = data.vocabulary
    known = [found for dataset in sources if (found := dataset.word_vectors())]
    word_width = known[0].vectors.shape[1] if known else _LEARNED_WORD_WIDTH
    feature_width = sources[0].store.feature_width if settings.uses_regions else BLIND_FEATURE_WIDTH
    sizes = Sizes(len(vocabulary.words), word_width, feature_width, len(vocabulary.answers), data.images)
    model = model_class(head)(settings, sizes)
    numbers = {word: number for number, word in enumerate(vocabulary.words)}
    for words, vectors in known:
        rows = [row for row, word in enumerate(words) if word in numbers]
        model.embedding.weight.data[[numbers[words[row]] for row in rows]] = torch.from_numpy(vectors[rows])
    return model, sizes


def _seen_from(run: Path, datasets: Sequence[Dataset]) -> tuple[str, ...]:
    return tuple(reference_to(dataset.path, run) for dataset in datasets)


def _require_resumable(out: Path, existing: RunManifest, wanted: RunManifest) -> None:
    def identity(run: RunManifest) -> Facts:
        data = {"answers": run.answers, "training_data": run.training_data, "validation_data": run.validation_data}
        return {**run.settings, "head": run.head, "init": run.init, **data}

    require_resumable(out, identity(existing), identity(wanted))
    if not (out / LAST).exists() and len(read_metrics(out)) > 1:
        raise RegionfeatError(f"{out} cannot be resumed without its {LAST}; use another --out, or --overwrite")
    read_vocabulary(out, existing)
