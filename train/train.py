"""`train`: from datasets and settings to a run."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
from regionfeat.data.manifests.migrations import SETTINGS_OF_VERSION_1
from regionfeat.data.manifests.run_files import BEST, LAST, PHOTOS, VOCABULARY, best_epoch, read_metrics
from regionfeat.data.manifests.schemas import (
    DatasetPaths,
    Extraction,
    Facts,
    RunManifest,
    ScheduleSummary,
)
from regionfeat.data.manifests.vocabulary import read_vocabulary
from regionfeat.train.answering.objective import AnsweringObjective
from regionfeat.train.captioning.base import CaptionSettings
from regionfeat.train.captioning.objective import CaptioningObjective
from regionfeat.train.engine.arithmetic import Arithmetic, choose_arithmetic
from regionfeat.train.engine.devices import repeatable, require_devices, training_device
from regionfeat.train.heads.layers import with_torchs_dropout
from regionfeat.train.inputs.split import Split, split_examples
from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.models import ModelClass, model_class
from regionfeat.train.run import Run, require_suitable
from regionfeat.train.settings import HeadChoice, Recipe, Settings, read_config
from regionfeat.train.starting import new_model, require_same_network, take_weights
from regionfeat.train.task import HeadTask, fit, fit_in_workers

_log = logging.getLogger(__name__)


class TrainingReport(NamedTuple):
    epochs: int
    best_epoch: int
    val_accuracy: float | None
    val_cider: float | None
    validated_on_training_photos: bool = False


def train_head(
    datasets: Paths,
    head: HeadChoice | None,
    out: str | os.PathLike[str],
    *,
    val: str | os.PathLike[str] | None = None,
    answers: Paths = (),
    init: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    workers: int = 1,
    overwrite: bool = False,
) -> TrainingReport:
    """Train a head, or carry on with a run that was stopped.

    Args:
        datasets: one or more, trained on together.
        head: a name such as "topdown", "FILE.py:CLASS", or the class itself. With `init` ours may be None.
        out: the run's folder.
        val: chooses the best checkpoint. By default a share of the training images does.
        answers: list files, runs or datasets that fix the answers. By default, the first dataset's commonest.
        init: a run to fine-tune, or to give more epochs. For a captioner that is by default self-critical.
        config: a TOML file of settings.
        settings: values that override the head's and the file's, such as {"epochs": 10, "blind": True}.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        workers: processes that share each batch, each on its own GPU.
        overwrite: start afresh in a folder that holds a run, which is kept until the first epoch is done.
    """
    place, out = training_device(device), local_output_path(out, "a run")
    require_devices(place, workers)
    origin = None if init is None else Run(init, place, head)
    resumed = RUN.read_manifest(out) if kind_name(out) == RUN.name and not overwrite else None
    is_of_version_1 = resumed is not None and resumed.begun_in_version_1
    kind, defaults = _head_and_defaults(head, origin, out)
    if is_of_version_1:
        defaults = defaults.overridden(SETTINGS_OF_VERSION_1.get(kind.name, {}))
    chosen = defaults.overridden(read_config(Path(config)) if config else {}).overridden(settings or {})
    sources = [Dataset(path) for path in as_paths(datasets)]
    validation_sets = [] if val is None else [Dataset(val)]
    chosen = chosen.fitted_to(all(dataset.store.labels.objects for dataset in (*sources, *validation_sets)))
    if origin:
        require_same_network(origin, chosen)
        validation_sets = _unseen_validation_sets(origin, sources, validation_sets, chosen)
    _require_alike(sources, validation_sets, chosen, origin)
    # A run of version 1 chose among its epochs on all the validation data, and its later epochs must compare.
    only_unseen = not is_of_version_1
    tokeniser = origin.vocabulary.tokeniser if origin else sources[0].tokeniser
    split = split_examples(
        sources, validation_sets, chosen, tokeniser, (origin and origin.photos) or set(), only_unseen
    )
    data = _read_data(split, as_paths(answers), chosen, origin, is_of_version_1)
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
        model, sizes = new_model(kind.build, chosen, vocabulary, data.images, sources, origin)
        if is_of_version_1:  # so that it ends as it would have
            with_torchs_dropout(model)
        # A user's own head may not bear autocast, so on a CPU it rounds only when told to.
        is_exact = chosen.precision == "auto" and kind.file is not None and place.type == "cpu"
        arithmetic = choose_arithmetic("fp32" if is_exact else chosen.precision, place, model)
        first, store = sources[0], sources[0].store.manifest
        manifest = RunManifest(
            complete=False,
            partial=tuple(dict.fromkeys(gaps)),
            head=kind.name,
            head_file=kind.file,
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
            device=place.type,
            **arithmetic._asdict(),
        )

        photos = split.photos if origin is None or origin.photos is not None else None
        start = partial(_start, out, manifest, vocabulary, photos)
        has_checkpoint = any((out / name).exists() for name in (BEST, LAST))
        if existing and has_checkpoint and not overwrite:
            _require_resumable(out, existing, manifest)
            manifest = replace(existing, datasets=manifest.datasets)  # which may have moved
            arithmetic = _arithmetic_on_resuming(existing, arithmetic, place)
            if not existing.complete:
                manifest = replace(manifest, device=place.type, **arithmetic._asdict())
            RUN.update_manifest(out, manifest)
        elif not has_checkpoint:
            start()
        model.to(place)
        resumes = not overwrite and (out / LAST).exists()
        if not resumes:
            data.start_from_prior(model, place)
            if origin:
                take_weights(model, vocabulary, origin)
            else:
                data.fit_first(model, place, arithmetic)
        where = f"{place} in {arithmetic.precision}" + (f" with {workers} workers" if workers > 1 else "")
        _log.info("Training %s on %s, in batches of %d. %s", kind.name, where, recipe.batch_size, data.summary())
        replace_old_run = start if has_checkpoint and overwrite else None
        task = HeadTask(out, model, data, chosen, recipe, place, arithmetic, replace_old_run, workers=workers)
        if workers > 1:
            fit_in_workers(task, resumes, head or kind.build, sizes)
        else:
            fit(task, resumes)
        RUN.update_manifest(out, replace(manifest, complete=True))
        epochs = read_metrics(out)
    best = best_epoch(epochs)
    return TrainingReport(
        len(epochs), epochs.index(best) + 1, best.val_accuracy, best.val_cider, split.validates_on_training_photos
    )


def _start(out: Path, manifest: RunManifest, vocabulary: Vocabulary, photos: set[str] | None) -> None:
    RUN.clear(out)
    RUN.write_manifest(out, manifest)
    write_json(out / VOCABULARY, vocabulary._asdict())
    if photos is not None:
        write_table(out / PHOTOS, pa.table({"name": pa.array(sorted(photos), pa.string())}))


def _arithmetic_on_resuming(run: RunManifest, chosen: Arithmetic, device: torch.device) -> Arithmetic:
    """The run's own, so that it ends with the same weights, unless it has moved to another kind of device."""
    if run.precision is None:  # Version 1 never chose bfloat16 on a CPU.
        return Arithmetic() if device.type == "cpu" and run.settings["precision"] != "bf16" else chosen
    recorded = Arithmetic(run.precision, run.onednn)
    return recorded if run.device == device.type and recorded.runs_on(device) else chosen


def _head_and_defaults(head: HeadChoice | None, origin: Run | None, out: Path) -> tuple[ModelClass, Settings]:
    if origin is None:
        if head is None:
            raise SettingError("name a head with --head, or a run to continue from with --init")
        return (kind := model_class(head)), kind.build.defaults
    if head is not None and model_class(head).name != origin.head.name:
        raise SettingError(f"--init continues a run with its own head, and {origin.path} is of {origin.head.name}")
    if origin.path.resolve() == out.resolve():
        raise SettingError("--out must be another folder than --init, which is left as it is")
    self_critical = {"self_critical": True} if origin.settings.task == "captioning" else {}
    return origin.head, origin.settings.overridden({**dict.fromkeys(Recipe._fields), **self_critical})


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
    split: Split, answers: list[Path], settings: Settings, origin: Run | None, is_of_version_1: bool
) -> AnsweringObjective | CaptioningObjective:
    known = origin.vocabulary if origin else None
    if not isinstance(settings, CaptionSettings):
        return AnsweringObjective.read(split, answers, settings, known)
    if answers:
        raise SettingError("a captioner has no answers; leave out --answers")
    if settings.self_critical and origin is None:
        raise SettingError("self-critical training needs a trained captioner to start from; name one with --init")
    # A reward cannot teach a word that is never sampled.
    return CaptioningObjective.read(split, settings, known, not (settings.self_critical or is_of_version_1))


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


def _seen_from(run: Path, datasets: Sequence[Dataset]) -> tuple[str, ...]:
    return tuple(reference_to(dataset.path, run) for dataset in datasets)


def _require_resumable(out: Path, existing: RunManifest, wanted: RunManifest) -> None:
    def identity(run: RunManifest) -> Facts:
        data = {"answers": run.answers, "training_data": run.training_data, "validation_data": run.validation_data}
        return {**run.settings, "head": run.head, "head_file": run.head_file, "init": run.init, **data}

    if existing.complete and wanted.schedule.epochs > existing.schedule.epochs:
        raise RegionfeatError(
            f"{out} is finished. For more epochs, pass --init {out} and another --out, or --overwrite"
        )
    require_resumable(out, identity(existing), identity(wanted))
    if not (out / LAST).exists() and len(read_metrics(out)) > 1:
        raise RegionfeatError(f"{out} cannot be resumed without its {LAST}; use another --out, or --overwrite")
    read_vocabulary(out, existing)
