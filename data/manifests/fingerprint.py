"""A fingerprint lists what decided a store's regions. Stores with equal fingerprints are interchangeable."""

from collections.abc import Mapping
from typing import Any

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest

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


def features_name(fingerprint: Mapping[str, Any]) -> str:
    """What `import --source` calls these features."""
    return fingerprint.get("source") or f"export of {digest(fingerprint)}"


def require_same_features(expected: Mapping[str, Any], found: Mapping[str, Any], problem: str, cure: str) -> None:
    """Imported features that were given no name also have a `sample`, which tells apart files of one name."""
    if "sample" not in found and features_name(expected) == features_name(found):
        return
    if "source" in found:
        cure = f"If the features are of one kind, import these with --source {features_name(expected)!r}"
    require_same(expected, found, problem, cure)


def _short(value: object) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) < 64 else f"{text[:16]}..."
