"""`inspect`: what a store, dataset or run holds, from its manifest and index alone."""

import os
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from regionfeat.data.dataset.reader import dataset_gaps, match_of
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest, read_json
from regionfeat.data.manifests.folders import (
    DATASET,
    DETECTOR,
    RELATION_RUN,
    REPORT,
    RUN,
    SHARD_FILES,
    STORE,
    kind_name,
)
from regionfeat.data.manifests.run_files import best_epoch, has_finished, read_metrics, run_gaps
from regionfeat.data.store.gaps import partial_fact
from regionfeat.data.store.graph_origins import graph_origins
from regionfeat.data.store.reader import Store


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Facts about a store, dataset or run, as plain values that JSON can hold."""
    folder = Path(path)
    kind = kind_name(folder)
    describers = {
        STORE.name: _store,
        DATASET.name: _dataset,
        RUN.name: _run,
        RELATION_RUN.name: _relation_run,
        DETECTOR.name: _detector,
    }
    if kind not in describers:
        raise RegionfeatError(f"{folder} {'is not a store, dataset or run' if folder.exists() else 'does not exist'}")
    return {"kind": kind, **describers[kind](folder)}


def _store(folder: Path) -> dict[str, Any]:
    store = Store(folder)
    counts, manifest = store.index["regions"], store.manifest
    origins = graph_origins(store.index)
    shards = list(folder.glob(SHARD_FILES))
    return {
        "images": len(store),
        "finished": not store.gaps,
        **partial_fact(store.gaps.values()),
        **{name: manifest[name] for name in ("parts", "numbers") if manifest.get(name)},
        "regions_per_image": {**pc.min_max(counts).as_py(), "mean": pc.round(pc.mean(counts), 1).as_py()},
        **{name: manifest[name] for name in ("feature_width", "dtype", "precision", "weights")},
        "scene_graphs": sorted({origin.source for origin in origins}),
        **({"relation_runs": runs} if (runs := [origin.run for origin in origins if origin.run]) else {}),
        "shards": len(shards),
        "bytes": sum(shard.stat().st_size for shard in shards),
        "first_ids": store.index["id"][:3].to_pylist(),
        "fingerprint": store.fingerprint,
        "fingerprint_of": manifest["fingerprint"],
        "failed": [failure._asdict() for failure in store.failed],
    }


def _dataset(folder: Path) -> dict[str, Any]:
    manifest = DATASET.read_manifest(folder)
    annotations, captioning = manifest["annotations"], manifest["task"] == "captioning"
    return {
        "task": manifest["task"],
        **manifest["rows"],
        **{name: annotations[name] for name in ("format", "split")},
        "captioned" if captioning else "answered": annotations["answered"],
        "without_image": annotations["without_image"],
        "complete": manifest["complete"],
        **partial_fact(dataset_gaps(manifest)),
        **({} if captioning else {"match": match_of(manifest)}),
        "store": os.path.normpath(folder.resolve() / manifest["store"]),
        "fingerprint": digest(manifest["fingerprint"]),
        **manifest["preparation"],
    }


def _run(folder: Path) -> dict[str, Any]:
    manifest, epochs = RUN.read_manifest(folder), read_metrics(folder)
    return {
        "head": manifest["head"],
        "epochs_done": len(epochs),
        "finished": has_finished(epochs),
        **partial_fact(run_gaps(folder, manifest)),
        **({"validated_on_training_photos": True} if manifest.get("validated_on_training_photos") else {}),
        "best": best_epoch(epochs) if epochs else None,
        "fingerprint": digest(manifest["fingerprint"]),
        **{name: manifest[name] for name in ("sizes", "schedule", "settings")},
    }


def _relation_run(folder: Path) -> dict[str, Any]:
    manifest = RELATION_RUN.read_manifest(folder)
    return {
        "id": manifest["id"],
        "finished": manifest["id"] is not None,
        **partial_fact(manifest.get("partial", [])),
        "epochs_done": len(read_metrics(folder)),
        **{name: manifest[name] for name in ("trained_on", "vectors", "detector", "sizes", "settings", "scores")},
    }


def _detector(folder: Path) -> dict[str, Any]:
    recipe, finished = DETECTOR.read_manifest(folder)["recipe"], (folder / REPORT).exists()
    steps = max((line["step"] for line in read_metrics(folder)), default=0)
    return {
        "finished": finished,
        "steps_done": steps,
        "recipe": recipe,
        **(read_json(folder / REPORT) if finished else {}),
    }
