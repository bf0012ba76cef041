"""`train-relations`: from annotations to a relation run, and its scores beside the frequency prior's."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec import to_builtins
from msgspec.structs import replace
from safetensors.torch import save
from torch import Tensor

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest, local_output_path, remove, replacing, write_json
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.fingerprint import require_resumable
from regionfeat.data.manifests.folders import RELATION_RUN, staged
from regionfeat.data.manifests.run_files import BEST, LAST, VOCABULARY, relation_run_id
from regionfeat.data.manifests.schemas import (
    Facts,
    RelationCounts,
    RelationRunManifest,
    RelationSchedule,
    RelationSizes,
    partial_fact,
)
from regionfeat.data.store.reader import Store
from regionfeat.extract.weights.finding import find_weights, read_label_names
from regionfeat.graphs.relations.appearance import Reduction
from regionfeat.graphs.relations.head import RelationHead
from regionfeat.graphs.relations.predicates import in_english
from regionfeat.graphs.relations.prediction import RelationPredictor
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.words import label_words
from regionfeat.train.engine.holdout import shuffled_by_name
from regionfeat.train.relations.choices import RelationSettings
from regionfeat.train.relations.corpus import Corpus, read_related_images
from regionfeat.train.relations.prior import FrequencyPrior
from regionfeat.train.relations.scores import Scorer
from regionfeat.train.relations.stored_objects import StoredObjects
from regionfeat.train.relations.task import RelationTask

_MOST_EMBEDDINGS = 5000  # Rarer labels go by their words alone.
_HELD_OUT_ONE_IN = 10
_MOST_HELD_OUT = 5000

_log = logging.getLogger(__name__)


class _Split(NamedTuple):
    images: list[AnnotatedImage]
    stored: StoredObjects | None

    def appearances(self, reduction: Reduction) -> Tensor:
        if self.stored:
            return self.stored.appearances(reduction)
        return torch.zeros(sum(len(image.boxes) for image in self.images), 0)


def train_relations(
    annotations: Paths,
    out: str | os.PathLike[str],
    *,
    val: Paths = (),
    store: str | os.PathLike[str] | None = None,
    labels: Paths = (),
    overwrite: bool = False,
    **choices: Any,
) -> Facts:
    """Train a relation head for `extract --relations`, or resume doing so, and return its scores.

    Args:
        annotations: Visual Genome's, GQA's or VRD's files.
        out: the run's folder. A finished run is only scored again.
        val: annotations to score on, which have no effect on the head. By default a tenth of the images is held out.
        store: adds region features to labels and geometry. It holds the images of `annotations` and of `val`.
        labels: weights, or lists of names, whose labels it is for. It then keeps few other words, and is small.
        overwrite: start afresh in a folder that holds a relation run.
        choices: `images`, `vectors`, `predicates`, `epochs`, `seed` and `partial`, as for `train-relations`.
    """
    settings, out = RelationSettings().overridden(choices), local_output_path(out, "a run")
    others = [name for given in as_paths(labels) for name in _labels_of(given)]
    opened = None if store is None else Store(store)
    if opened is not None:
        opened.require_finished(settings.partial)

    def with_features(images: list[AnnotatedImage]) -> _Split:
        return _Split(images, StoredObjects(images, opened, settings.images) if images and opened is not None else None)

    with RELATION_RUN.claim(out) as existing:
        training, validation = map(with_features, _read(annotations, as_paths(val), settings.seed))
        if training.stored:
            training.stored.require_any()
        annotated = list({name for image in training.images for name in image.names})
        words, vectors_name = label_words(
            settings.vectors, annotated, others
        )  # first, as spaCy briefly takes a gigabyte
        corpus = Corpus.of(training.images)
        counts = min(len(corpus.labels), _MOST_EMBEDDINGS), min(len(corpus.predicates), settings.predicates)
        records = [opened.checksums(name)[0] for name in training.stored.stored] if opened and training.stored else []
        manifest = RelationRunManifest(
            complete=False,
            partial=opened.named_gaps() if opened else (),
            id=None,
            trained_on=RelationCounts(len(training.images), len(corpus.relations)),
            data=digest([corpus.digest(), records]),
            vectors=vectors_name,
            detector=opened.manifest.fingerprint.without_selection() if opened else None,
            sizes=RelationSizes(*counts, len(words.words), opened.feature_width if opened else 0),
            settings=RelationSchedule(settings.epochs_for(len(corpus.relations)), settings.seed),
            scores=None,
        )
        keeps_work = existing is not None and not overwrite and (existing.complete or (out / LAST).exists())
        if existing and keeps_work:
            require_resumable(out, _identity(existing), _identity(manifest))
        if not (existing and existing.complete):
            _train(out, manifest, corpus, words, training, resumes=keeps_work)
        elif overwrite:
            with staged(out) as replacement:
                _train(replacement, manifest, corpus, words, training, resumes=False)
                RELATION_RUN.replace(out, replacement)
        else:
            _log.info("%s is already trained", out)
        run = RelationRun(out)
        scores = _scores(run, corpus, validation) | {"scored_on": "--val" if val else "held-out images"}
        seen = {image.reference for image in training.images}
        unseen = [image for image in validation.images if image.reference not in seen]
        if trained_on := len(validation.images) - len(unseen):
            scores |= {"trained_on": trained_on, "unseen": _scores(run, corpus, with_features(unseen))}
        RELATION_RUN.update_manifest(out, replace(run.manifest, scores=scores))
    return scores | {"id": run.id} | partial_fact(run.manifest.partial)


def _labels_of(given: Path) -> Sequence[str]:
    return read_label_names(given) if given.suffix == ".txt" else find_weights(str(given)).labels.objects


def _read(annotations: Paths, val: list[Path], seed: int) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """The images to train on, and those to score on."""
    images = read_related_images(annotations)
    if not val:
        drawn = shuffled_by_name({image.reference for image in images}, str, seed)
        held = set(drawn[: min(len(drawn) // _HELD_OUT_ONE_IN, _MOST_HELD_OUT)])
        if not held:
            _log.warning("There are too few images to hold any out, so there are no scores; pass --val")
        return [i for i in images if i.reference not in held], [i for i in images if i.reference in held]
    validated = read_related_images(val)
    if shared := {image.reference for image in images} & {image.reference for image in validated}:
        _log.warning("Warning: %s of the --val images are trained on too, which flatters the scores", len(shared))
    return images, validated


def _identity(manifest: RelationRunManifest) -> Facts:
    inputs = {"the data's digest": manifest.data, "vectors": manifest.vectors}
    return {**inputs, **to_builtins(manifest.settings), "predicates": manifest.sizes.predicates}


def _train(
    out: Path, manifest: RelationRunManifest, corpus: Corpus, words: WordVectors, training: _Split, resumes: bool
) -> None:
    sizes, epochs = manifest.sizes, manifest.settings.epochs
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(manifest.settings.seed)
        head = RelationHead(sizes)
        if training.stored:
            head.reduction.fit(training.stored.sample())
        appearances = training.appearances(head.reduction)
        if training.stored and not appearances.any():
            raise RegionfeatError("no region in the store overlaps an annotated box; extract the images with --boxes")
        task = RelationTask(head, sizes, corpus, words, appearances)
        if not resumes:  # only now, since the inputs may have been refused
            RELATION_RUN.clear(out)
        RELATION_RUN.write_manifest(out, manifest)
        counts = (f"{count:,}" for count in (len(corpus.relations), len(training.images), epochs))
        _log.info("Training on %s relations in %s images, for %s epochs", *counts)
        task.fit(epochs, out)
    with replacing(out / BEST) as temporary:
        temporary.write_bytes(save(head.state_dict()))
    names = {"labels": corpus.labels[: sizes.labels], "predicates": corpus.predicates[: sizes.predicates]}
    names["readings"] = list(map(in_english, names["predicates"]))
    write_json(out / VOCABULARY, names | {"words": words.words})
    RELATION_RUN.write_manifest(out, replace(manifest, complete=True, id=relation_run_id(out)))
    remove(out / LAST)


def _scores(run: RelationRun, corpus: Corpus, validation: _Split) -> dict[str, Any]:
    """Of the head as it was saved."""
    if not validation.images:
        return {"predicate_accuracy": None, "images": 0, "relations": 0}
    predictor = RelationPredictor(run)
    prior = FrequencyPrior(corpus, len(predictor.predicates))
    ours, theirs = Scorer(predictor.predicates), Scorer(predictor.predicates)
    appearances = validation.appearances(predictor.head.reduction).split(
        [len(image.boxes) for image in validation.images]
    )
    for image, looks in zip(progress(validation.images, "images"), appearances, strict=True):
        ours.add(predictor.scores(image.names, image.boxes, looks), image.relations)
        theirs.add(prior.scores(image.names), image.relations)
    counts = {"images": len(validation.images), "relations": sum(len(image.relations) for image in validation.images)}
    return {**ours.result(), "frequency_prior": theirs.result(), **counts}
