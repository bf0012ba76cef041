"""The files of a run that can be read without torch."""

import json
from pathlib import Path
from typing import Any

import msgspec

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.checksums import read_checked
from regionfeat.data.io.files import digest, file_digest, read_json_lines, replacing
from regionfeat.data.manifests.schemas import Metrics, RunManifest

BEST = "best.safetensors"
LAST = "last.safetensors"
VOCABULARY = "vocabulary.json"
METRICS = "metrics.jsonl"
PHOTOS = "photos.parquet"
CURVES = "tensorboard"
REPORT, TRAINED_WEIGHTS = "report.json", "model.safetensors"  # a detector's
TRAIN_AGAIN = "restore it, or train again with --overwrite"


def write_metrics(run: Path, history: list[Metrics]) -> None:
    with replacing(run / METRICS) as temporary:
        temporary.write_text("".join(json.dumps(msgspec.to_builtins(line)) + "\n" for line in history))


def read_metrics(run: Path) -> list[Metrics]:
    try:
        return msgspec.convert(read_json_lines(run / METRICS), list[Metrics]) if (run / METRICS).exists() else []
    except (RegionfeatError, msgspec.ValidationError) as error:
        cure = "restore it, or run the same training command again"
        raise DamagedError(run / METRICS, "is cut short or garbled", cure) from error


def best_epoch(history: list[Metrics]) -> Metrics:
    """The one with the best validation score. Of equals, and so also with no validation, the latest."""
    return max(reversed(history), key=lambda epoch: epoch.score)


def has_finished(history: list[Metrics]) -> bool:
    return bool(history) and history[-1].final


def score_in_words(val_accuracy: float | None, val_cider: float | None) -> str | None:
    if val_cider is not None:
        return f"CIDEr-D {val_cider:.1f}"
    return None if val_accuracy is None else f"accuracy {val_accuracy:.1f}%"


def is_finished(run: Path, manifest: RunManifest) -> bool | None:
    """None for a run of version 1 that was passed on without its metrics, which alone said so."""
    is_passed_on = (run / BEST).exists() and not (run / METRICS).exists()
    return None if manifest.begun_in_version_1 and is_passed_on and not manifest.complete else manifest.complete


def early_stop(run: Path, manifest: RunManifest) -> str | None:
    """In words, if the run is known to be unfinished."""
    epochs = len(read_metrics(run))  # which refuses a damaged file
    if is_finished(run, manifest) is not False:
        return None
    return f"stopped after epoch {epochs}" if epochs or not (run / BEST).exists() else "stopped before its end"


def run_gaps(run: Path, manifest: RunManifest) -> list[str]:
    """Why the run is not all that was asked for, if it is not."""
    stop = early_stop(run, manifest)
    return [*manifest.partial, f"training {stop}"] if stop else [*manifest.partial]


def read_checkpoint(path: Path, checksum_required: bool) -> bytes:
    """A safetensors file, checked. Those of version 1 have no checksum, but do say how long they are."""
    content = read_checked(path, checksum_required, TRAIN_AGAIN)
    header, start = safetensors_header(content)
    ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
    if not ends or start + max(ends) != len(content):
        raise DamagedError(path, "is damaged", TRAIN_AGAIN)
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


def require_relation_run_intact(run: Path, run_id: str | None) -> None:
    if not all((run / name).exists() for name in (BEST, VOCABULARY)) or relation_run_id(run) != run_id:
        raise DamagedError(run / BEST, f"or {VOCABULARY} is damaged", TRAIN_AGAIN)
