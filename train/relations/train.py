"""`train-relations`: from annotations to a relation run, and its scores beside the frequency prior's."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save
from torch import Tensor

from regionfeat.data.annotations.boxes import AnnotatedImage
from regionfeat.data.dataset.reader import WordVectors
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import Paths, as_paths, digest, output_path, replacing, write_json
from regionfeat.data.io.progress import Progress
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import RELATION_RUN, staged
from regionfeat.data.manifests.run_files import BEST, VOCABULARY, relation_run_id, write_metrics
from regionfeat.data.store.gaps import partial_fact
from regionfeat.data.store.reader import Store
from regionfeat.graphs.relations.appearance import Reduction, StoredObjects
from regionfeat.graphs.relations.head import RelationHead, Sizes
from regionfeat.graphs.relations.prediction import RelationPredictor
from regionfeat.graphs.relations.run import RelationRun, detector_of
from regionfeat.graphs.relations.words import label_words
from regionfeat.train.relations.corpus import Corpus, read_related_images
from regionfeat.train.relations.prior import FrequencyPrior
from regionfeat.train.relations.recipe import RelationSettings
from regionfeat.train.relations.scores import Scorer
from regionfeat.train.relations.task import Fitter

_MOST_EMBEDDINGS = 5000  # Rarer labels go by their words alone.
_HELD_OUT_ONE_IN = 10
_MOST_HELD_OUT = 5000
_DEFAULTS = RelationSettings()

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
    images: str = "",
    vectors: str | os.PathLike[str] | None = None,
    predicates: int = _DEFAULTS.predicates,
    epochs: int | None = _DEFAULTS.epochs,
    seed: int = _DEFAULTS.seed,
    partial: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a relation head for `extract --relations`, and return its scores. A finished run is only scored again.

    Args:
        annotations: Visual Genome's, GQA's or VRD's files.
        out: the run's folder.
        val: annotations to score on, which have no effect on the head. By default a tenth of the images is held out.
        store: adds region features to labels and geometry. It holds the images of `annotations` and of `val`.
        images: look only among the store's ids that start with this.
        vectors: a GloVe text file, a spaCy model, or "none". By default en_core_web_lg, if it is installed.
        predicates: how many of the commonest predicates the head can name.
        epochs: by default from 3 to 60, more for fewer relations.
        seed: decides the first weights, the order and the held-out images.
        partial: take a `store` that is not finished. The run then says so.
        overwrite: start afresh in a folder that holds a relation run.
    """
    settings, out = RelationSettings(epochs, seed, predicates), output_path(out)
    opened = None if store is None else Store(store)
    gaps = []
    if opened is not None:
        opened.require_finished(partial)
        gaps = [f"{opened.path.name} was not finished: {reason}" for reason in opened.gaps.values()]
    with RELATION_RUN.claim(out) as existing:
        training, judging = (
            _Split(part, StoredObjects(part, opened, images) if part and opened is not None else None)
            for part in _read(annotations, as_paths(val), seed)
        )
        if training.stored:
            training.stored.require_any()
        corpus = Corpus.of(training.images)
        words, vectors_name = label_words(vectors, corpus.labels)
        width = 0 if opened is None else opened.feature_width
        counts = min(len(corpus.labels), _MOST_EMBEDDINGS), min(len(corpus.predicates), predicates), len(words.words)
        sizes = Sizes(*counts, width)
        records = [opened.checksums(name)[0] for name in training.stored.stored] if opened and training.stored else []
        manifest = {
            "id": None,
            "trained_on": {"images": len(training.images), "relations": len(corpus.relations)},
            "data": digest([corpus.digest(), records]),
            "vectors": vectors_name,
            "detector": None if opened is None else detector_of(opened.manifest["fingerprint"]),
            "sizes": sizes._asdict(),
            "settings": {"epochs": settings.epochs_for(len(corpus.relations)), "seed": seed},
            "scores": None,
            **partial_fact(gaps),
        }
        if existing and existing["id"] and not overwrite:
            cure = "Use the same settings, another --out, or --overwrite"
            require_same(_identity(existing), _identity(manifest), f"{out} was trained otherwise", cure)
            _log.info("%s is already trained", out)
        elif existing and existing["id"]:
            with staged(out) as replacement:
                _train(replacement, manifest, corpus, words, training)
                RELATION_RUN.replace(out, replacement)
        else:
            _train(out, manifest, corpus, words, training)
        run = RelationRun(out)
        scores = _scores(run, corpus, judging) | {"scored_on": "--val" if val else "held-out images"}
        seen = {image.reference for image in training.images}
        unseen = [image for image in judging.images if image.reference not in seen]
        if trained_on := len(judging.images) - len(unseen):
            stored = StoredObjects(unseen, opened, images) if unseen and opened is not None else None
            scores |= {"trained_on": trained_on, "unseen": _scores(run, corpus, _Split(unseen, stored))}
        RELATION_RUN.write_manifest(out, run.manifest | {"scores": scores})
    return scores | {"id": run.id} | partial_fact(run.manifest.get("partial", []))


def _read(annotations: Paths, val: list[Path], seed: int) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """The images to train on, and those to score on."""
    images = read_related_images(annotations)
    if not val:
        drawn = sorted({image.reference for image in images}, key=lambda reference: digest([seed, reference]))
        held = set(drawn[: min(len(drawn) // _HELD_OUT_ONE_IN, _MOST_HELD_OUT)])
        if not held:
            _log.warning("There are too few images to hold any out, so there are no scores; pass --val")
        return [i for i in images if i.reference not in held], [i for i in images if i.reference in held]
    judged = read_related_images(val)
    if shared := {image.reference for image in images} & {image.reference for image in judged}:
        _log.warning("Warning: %s of the --val images are trained on too, which flatters the scores", len(shared))
    return images, judged


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    inputs = {"the data's digest": manifest["data"], "vectors": manifest["vectors"]}
    return {**inputs, **manifest["settings"], "predicates": manifest["sizes"]["predicates"]}


def _train(out: Path, manifest: dict[str, Any], corpus: Corpus, words: WordVectors, training: _Split) -> None:
    sizes, epochs, metrics = Sizes(**manifest["sizes"]), manifest["settings"]["epochs"], []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(manifest["settings"]["seed"])
        head = RelationHead(sizes)
        if training.stored:
            head.reduction.fit(training.stored.sample())
        appearances = training.appearances(head.reduction)
        if training.stored and not appearances.any():
            raise RegionfeatError("no region in the store overlaps an annotated box; extract the images with --boxes")
        fitter = Fitter(head, sizes, corpus, words, appearances)
        RELATION_RUN.write_manifest(out, manifest)  # only now, since the inputs may have been refused
        RELATION_RUN.clear(out)
        counts = (f"{count:,}" for count in (len(corpus.relations), len(training.images), epochs))
        _log.info("Training on %s relations in %s images, for %s epochs", *counts)
        for epoch in fitter.fit(epochs):
            metrics.append(epoch)
            write_metrics(out, metrics)
    with replacing(out / BEST) as temporary:
        temporary.write_bytes(save(head.state_dict()))
    names = {"labels": corpus.labels[: sizes.labels], "predicates": corpus.predicates[: sizes.predicates]}
    write_json(out / VOCABULARY, names | {"words": words.words})
    RELATION_RUN.write_manifest(out, manifest | {"id": relation_run_id(out)})


def _scores(run: RelationRun, corpus: Corpus, judging: _Split) -> dict[str, Any]:
    """Of the head as it was saved."""
    if not judging.images:
        return {"predicate_accuracy": None, "images": 0, "relations": 0}
    predictor = RelationPredictor(run)
    prior = FrequencyPrior(corpus, len(predictor.predicates))
    ours, theirs = Scorer(predictor.predicates), Scorer(predictor.predicates)
    appearances = judging.appearances(predictor.head.reduction).split([len(image.boxes) for image in judging.images])
    with Progress(len(judging.images), "images") as progress:
        for done, (image, looks) in enumerate(zip(judging.images, appearances, strict=True)):
            ours.add(predictor.scores(image.names, image.boxes, looks), image.relations)
            theirs.add(prior.scores(image.names), image.relations)
            progress.update(done)
    counts = {"images": len(judging.images), "relations": sum(len(image.relations) for image in judging.images)}
    return {**ours.result(), "frequency_prior": theirs.result(), **counts}
