"""The files of a run that can be read without torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.checksums import read_checked
from regionfeat.data.io.files import digest, file_digest, read_json, read_json_lines, replacing

BEST = "best.safetensors"
LAST = "last.safetensors"
VOCABULARY = "vocabulary.json"
METRICS = "metrics.jsonl"
PHOTOS = "photos.parquet"
CURVES = "tensorboard"


def write_metrics(run: Path, epochs: list[dict[str, Any]]) -> None:
    with replacing(run / METRICS) as temporary:
        temporary.write_text("".join(json.dumps(epoch) + "\n" for epoch in epochs), encoding="utf-8")


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """A record for each finished epoch."""
    cure = "restore it, or run the same training command again"
    try:
        epochs = read_json_lines(run / METRICS) if (run / METRICS).exists() else []
    except RegionfeatError as error:
        raise DamagedError(run / METRICS, "is cut short or garbled", cure) from error
    if not all(isinstance(epoch, dict) and "step" in epoch for epoch in epochs):
        raise DamagedError(run / METRICS, "has a line that is not a record of training", cure)
    return epochs


def read_vocabulary(run: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Refused unless it is the one that the weights were trained with."""
    damaged = DamagedError(run / VOCABULARY, "is not the one that the run was trained with")
    try:
        vocabulary: dict[str, Any] = read_json(run / VOCABULARY)
        if manifest["version"] > 1:
            intact = digest(vocabulary) == manifest["vocabulary"]
        else:  # It has a digest of the answers alone, but its words are in order after those that are reserved.
            words = vocabulary["words"][2 if vocabulary["answers"] else 3 :]
            intact = digest(vocabulary["answers"]) == manifest["answers"] and words == sorted(set(words))
    except (RegionfeatError, FileNotFoundError, KeyError, TypeError) as error:
        raise damaged from error
    if not intact:
        raise damaged
    return vocabulary


def read_checkpoint(path: Path, manifest: Mapping[str, Any]) -> bytes:
    """A safetensors file, checked. Those of version 1 have no checksum, but do say how long they are."""
    cure = "restore it, or train again with --overwrite"
    content = read_checked(path, required=manifest["version"] > 1, cure=cure)
    header, start = safetensors_header(content)
    ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
    if not ends or start + max(ends) != len(content):
        raise DamagedError(path, "is damaged", cure)
    return content


def safetensors_header(content: bytes) -> tuple[dict[str, Any], int]:
    """The JSON that follows its own length, and where it ends. It is empty if it cannot be read."""
    end = 8 + int.from_bytes(content[:8], "little")
    try:
        return dict(json.loads(content[8:end])), end
    except (RecursionError, TypeError, ValueError):
        return {}, end


def relation_run_id(run: Path) -> str:
    """Stands for all that decides a relation run's predictions, wherever the run is."""
    return digest([file_digest(run / name) for name in (BEST, VOCABULARY)])


def require_relation_run_intact(run: Path, run_id: str) -> None:
    if not all((run / name).exists() for name in (BEST, VOCABULARY)) or relation_run_id(run) != run_id:
        raise DamagedError(run / BEST, f"or {VOCABULARY} is damaged", "restore it, or train again with --overwrite")


def run_gaps(run: Path, manifest: Mapping[str, Any]) -> list[str]:
    """Why the run is not all that was asked for, if it is not."""
    epochs = read_metrics(run)
    stopped = [] if has_finished(epochs) else [f"training stopped after epoch {len(epochs)}"]
    return [*manifest.get("partial", []), *stopped]


def best_epoch(epochs: list[dict[str, Any]]) -> dict[str, Any]:
    """The one with the best validation score. Of equals, and so also with no validation, the latest."""
    return max(reversed(epochs), key=validation_score)


def validation_score(epoch: Mapping[str, Any]) -> float:
    return epoch.get("val_accuracy") or epoch.get("val_cider") or 0


def score_in_words(epoch: Mapping[str, Any]) -> str | None:
    if epoch.get("val_cider") is not None:
        return f"CIDEr-D {epoch['val_cider']:.1f}"
    return None if epoch.get("val_accuracy") is None else f"accuracy {epoch['val_accuracy']:.1f}%"


def has_finished(epochs: list[dict[str, Any]]) -> bool:
    return bool(epochs and epochs[-1].get("final"))
