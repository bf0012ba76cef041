"""What an export says of the store that it came from, so that importing it needs no options."""

from typing import Any, NamedTuple

from regionfeat.data.regions import Labels
from regionfeat.data.store import Store


class Origin(NamedTuple):
    source: str  # The files' own names are the same in every export, so they cannot name the features.
    labels: Labels

    @classmethod
    def of(cls, store: Store) -> "Origin":
        return cls(store.manifest["fingerprint"].get("source") or f"export of {store.fingerprint}", store.labels)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Origin":
        return cls(str(fields["source"]), Labels(*(tuple(map(str, names)) for names in fields["labels"])))
