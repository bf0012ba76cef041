"""A run's `vocabulary.json`."""

from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.manifests.migrations import upgrade_vocabulary
from regionfeat.data.manifests.run_files import VOCABULARY
from regionfeat.data.manifests.schemas import Match, RunManifest


class StoredVocabulary(NamedTuple):
    """Each answer stands for all that `match` it."""

    words: list[str]
    answers: list[str]
    match: Match
    tokeniser: int


def read_vocabulary(run: Path, manifest: RunManifest) -> StoredVocabulary:
    """Refused unless it is the one that the weights were trained with."""
    try:
        return StoredVocabulary(**upgrade_vocabulary(read_json(run / VOCABULARY), manifest) or {})
    except (RegionfeatError, FileNotFoundError, KeyError, TypeError) as error:
        raise DamagedError(run / VOCABULARY, "is not the one that the run was trained with") from error
