"""`inspect`: what a store, dataset or run holds, without reading all of it."""

import json
import os
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from msgspec import to_builtins

from regionfeat.data.dataset.reader import dataset_gaps
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest, read_json
from regionfeat.data.io.locations import follow_reference, is_url, location
from regionfeat.data.manifests.folders import (
    DATASET,
    DETECTOR,
    RELATION_RUN,
    RUN,
    STORE,
    kind_name,
    require_no_lost_manifest,
)
from regionfeat.data.manifests.run_files import REPORT, best_epoch, is_finished, read_metrics, run_gaps
from regionfeat.data.manifests.schemas import Facts, partial_fact
from regionfeat.data.store.graph_origins import graph_origins
from regionfeat.data.store.index import SHARDS
from regionfeat.data.store.label_counts import commonest_labels
from regionfeat.data.store.reader import Store
from regionfeat.data.store.shard_reading import shard_sizes


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Facts about a store, dataset or run, as plain values that JSON can hold."""
    folder = location(path)
    kind = kind_name(folder)
    describers = {
        STORE.name: _store,
        DATASET.name: _dataset,
        RUN.name: _run,
        RELATION_RUN.name: _relation_run,
        DETECTOR.name: _detector,
    }
    if kind not in describers:
        require_no_lost_manifest(folder)
        raise RegionfeatError(f"{folder} {'is not a store, dataset or run' if folder.exists() else 'does not exist'}")
    return json.loads(json.dumps({"kind": kind, **describers[kind](folder)}, default=to_builtins))


def _store(folder: Path) -> Facts:
    store = Store(folder)
    counts, manifest = store.index["regions"], store.manifest
    origins = graph_origins(store.index)
    shards = shard_sizes(folder / SHARDS)
    return {
        "images": len(store),
        "finished": manifest.complete,
        **partial_fact(store.gaps.values()),
        **_those_set(parts=manifest.parts, numbers=manifest.numbers, guessed_sizes=manifest.guessed_sizes),
        "regions_per_image": {**pc.min_max(counts).as_py(), "mean": pc.round(pc.mean(counts), 1).as_py()},
        "feature_width": manifest.feature_width,
        "dtype": manifest.dtype,
        "precision": manifest.precision,
        "weights": manifest.weights,
        "scene_graphs": sorted({origin.source for origin in origins}),
        **_those_set(relation_runs=[origin.run for origin in origins if origin.run]),
        **commonest_labels(store),
        "shards": len(shards),
        "bytes": sum(shards.values()),
        "first_ids": store.index["id"][:3].to_pylist(),
        "fingerprint": store.fingerprint,
        "fingerprint_of": manifest.fingerprint,
        "failed": [failure._asdict() for failure in store.failed],
    }


def _dataset(folder: Path) -> Facts:
    manifest = DATASET.read_manifest(folder)
    annotations, captioning = manifest.annotations, manifest.task == "captioning"
    return {
        "task": manifest.task,
        **to_builtins(manifest.rows),
        "format": annotations.format,
        "split": annotations.split,
        "captioned" if captioning else "answered": annotations.answered,
        "without_image": annotations.without_image,
        "complete": manifest.complete,
        **partial_fact(dataset_gaps(manifest)),
        **_those_set(match=None if captioning else manifest.match),
        "store": manifest.store if is_url(manifest.store) else str(follow_reference(manifest.store, folder)),
        "fingerprint": digest(manifest.fingerprint),
        **to_builtins(manifest.preparation),
    }


def _run(folder: Path) -> Facts:
    manifest, epochs = RUN.read_manifest(folder), read_metrics(folder)
    return {
        "head": manifest.head,
        "epochs_done": len(epochs),
        "finished": is_finished(folder, manifest),
        **partial_fact(run_gaps(folder, manifest)),
        **_those_set(validated_on_training_photos=manifest.validated_on_training_photos),
        "best": best_epoch(epochs) if epochs else None,
        "fingerprint": digest(manifest.fingerprint),
        "sizes": manifest.sizes,
        "schedule": manifest.schedule,
        **_those_set(precision=manifest.precision),
        "settings": manifest.settings,
    }


def _relation_run(folder: Path) -> Facts:
    manifest = RELATION_RUN.read_manifest(folder)
    fields = {name: value for name, value in to_builtins(manifest).items() if name not in ("complete", "data")}
    return {"id": manifest.id, "finished": manifest.complete, "epochs_done": len(read_metrics(folder)), **fields}


def _detector(folder: Path) -> Facts:
    manifest = DETECTOR.read_manifest(folder)
    steps = max((line.step for line in read_metrics(folder)), default=0)
    report = read_json(folder / REPORT) if manifest.complete else {}
    return {"finished": manifest.complete, "steps_done": steps, "recipe": manifest.recipe, **report}


def _those_set(**facts: object) -> Facts:
    return {name: value for name, value in facts.items() if value}
