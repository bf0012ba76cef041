"""A fingerprint lists what decided a store's regions. Stores with equal fingerprints are interchangeable."""

from collections.abc import Mapping
from typing import Any

from regionfeat.data.errors import RegionfeatError

Fingerprint = dict[str, Any]

GIVEN_BOXES = "given boxes"  # as its "regions". Which boxes is left out, so that one store can take several splits.


def require_same(recorded: Mapping[str, Any], given: Mapping[str, Any], problem: str, cure: str) -> None:
    """Refuse two sets of settings that differ, naming each difference."""
    differences = [
        f"{name} is {_short(given.get(name))}, not {_short(recorded.get(name))}"
        for name in {**recorded, **given}
        if recorded.get(name) != given.get(name)
    ]
    if differences:
        raise RegionfeatError(f"{problem}: {'; '.join(differences)}. {cure}")


def _short(value: object) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) < 64 else f"{text[:16]}..."
