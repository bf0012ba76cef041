"""What an export says of the store that it came from, so that importing it needs no options."""

from typing import Any, NamedTuple, get_args

from regionfeat.data.annotations.records import Naming
from regionfeat.data.manifests.fingerprint import Fingerprint, features_name
from regionfeat.data.regions import Labels


class Origin(NamedTuple):
    fingerprint: Fingerprint  # The files' own names are the same in every export, so they cannot name the features.
    labels: Labels
    numbers: Naming | None = None  # whose the ids are, once they are bare numbers
    partial: tuple[str, ...] = ()  # why the store was not whole
    parts: int = 0  # of the export

    def to_json(self) -> dict[str, Any]:
        return {"source": features_name(self.fingerprint), **self._asdict()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Origin":
        """The first release gave only `source` and `labels`."""
        return cls(
            dict(fields.get("fingerprint") or {"source": str(fields["source"])}),
            Labels(*(tuple(map(str, names)) for names in fields["labels"])),
            fields.get("numbers") if fields.get("numbers") in get_args(Naming) else None,
            tuple(map(str, fields.get("partial", ()))),
            int(fields.get("parts", 0)),
        )
