"""The files of a run that can be read without torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regionfeat.data.files import read_text, replacing

BEST = "best.safetensors"
LAST = "last.safetensors"
VOCABULARY = "vocabulary.json"
METRICS = "metrics.jsonl"
CURVES = "tensorboard"


def write_metrics(run: Path, epochs: list[dict[str, Any]]) -> None:
    with replacing(run / METRICS) as temporary:
        temporary.write_text("".join(json.dumps(epoch) + "\n" for epoch in epochs), encoding="utf-8")


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """A record for each finished epoch."""
    return [json.loads(line) for line in read_text(run / METRICS).splitlines()] if (run / METRICS).exists() else []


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
