"""From the formats of earlier releases to today's. Files are upgraded as they are read, and stay as they are."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.run_files import REPORT, has_finished, read_metrics
from regionfeat.data.manifests.schemas import RunManifest

Json = dict[str, Any]
Tensor = TypeVar("Tensor")

# By head, the settings of version 1 that have since been added, or given other defaults.
SETTINGS_OF_VERSION_1: dict[str, Json] = {"topdown": {"answer_vectors": False, "labels": False, "dropout": 0.3}}


def upgrade_manifest(kind: str, fields: Json, folder: Path) -> Json:
    if fields["version"] > 1:
        return fields
    if kind == "dataset":
        identity = digest({name: value for name, value in fields.items() if name != "store"})
        return _with_first_tokeniser(fields) | {"id": identity, "match": "vqa"}
    if kind == "run":
        added = {"complete": False, "vocabulary": None, "begun_in_version_1": True}
        with suppress(DamagedError):  # Training again mends the metrics.
            added["complete"] = has_finished(read_metrics(folder))
        settings = SETTINGS_OF_VERSION_1.get(fields["head"], {}) | fields["settings"]
        return _with_first_tokeniser(fields) | added | {"settings": settings}
    if kind == "relation-run":
        return fields | {"complete": fields["id"] is not None}
    if kind == "detector":
        return fields | {"complete": (folder / REPORT).exists()}
    if kind == "export":
        return fields | {"origin": upgrade_origin(fields["origin"])}
    return fields


def upgrade_origin(fields: Json) -> Json:
    return fields if "fingerprint" in fields else fields | {"fingerprint": {"source": fields["source"]}}


def upgrade_vocabulary(fields: Json, manifest: RunManifest) -> Json | None:
    """None if it is damaged. Version 1 has a digest of the answers alone, but its words are in order."""
    if manifest.vocabulary:
        return fields if digest(fields) == manifest.vocabulary else None
    words = fields["words"][2 if fields["answers"] else 3 :]  # after those that are reserved
    is_intact = digest(fields["answers"]) == manifest.answers and words == sorted(set(words))
    return fields | {"match": "vqa", "tokeniser": 1} if is_intact else None


def upgrade_checkpoint(
    tensors: dict[str, Tensor], metadata: dict[str, str], names: Sequence[str]
) -> tuple[dict[str, Tensor], Json]:
    """The tensors and the position of a `last.safetensors`. `names` are those of the tensors that are trained."""
    if "moments" in metadata:  # A detector's optimiser state went by its parameters' names.
        numbers = {name: number for number, name in enumerate(names)}
        renamed = {}
        for key, tensor in tensors.items():
            name, _, moment = key.partition("/")
            renamed[f"optimizer/{numbers[name]}/{moment}" if moment else key] = tensor
        return renamed, {"step": int(metadata["step"])}
    position = json.loads(metadata["notes"])
    if "loss_sum" in position:
        position = {"step": position["step"], "sums": {"loss": position["loss_sum"]}, "history": position["epochs"]}
    return tensors, position


def _with_first_tokeniser(fields: Json) -> Json:
    return fields | {"preparation": fields["preparation"] | {"tokeniser": 1}}
