"""A fingerprint lists what decided a store's regions. Stores with equal fingerprints are interchangeable."""

from msgspec import UNSET, Struct, UnsetType, json
from msgspec.structs import replace

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest

GIVEN_BOXES = "given boxes"  # as its `regions`. Which boxes is left out, so that one store can take several splits.


class Fingerprint(Struct, frozen=True, omit_defaults=True):
    detector: str | None = None
    weights_sha256: str | None = None
    labels: str | None = None
    preprocessing: str | None = None
    size: int | None = None
    longest_side: int | None = None
    regions: str | None = None
    confidence: float | None = None
    nms_iou: float | UnsetType | None = UNSET  # None is a detector that needs no NMS
    grid: int | None = None
    fast: bool = False
    # Imported features have only a name and, unless the user gave that, a digest of their first values.
    source: str | None = None
    sample: str | None = None
    best: int | None = None  # `select` kept so many of each image's regions, and no extraction would give those

    @property
    def name(self) -> str:
        """What `import --source` calls these features."""
        if self.source and self.best:
            return f"best {self.best} of {self.source}"
        return self.source or f"export of {digest(self)}"

    def without_selection(self) -> "Fingerprint":
        """What decides a box's features, without what decides which boxes there are."""
        return replace(self, regions=None, confidence=None, nms_iou=UNSET, fast=False, best=None)


def require_same(recorded: object, given: object, problem: str, cure: str) -> None:
    """Refuse two mappings or groups of fields that differ, naming each difference."""
    old, new = (json.decode(json.encode(fields)) for fields in (recorded, given))  # as a manifest would hold them
    differences = [
        f"{name} is {_short(new.get(name))}, not {_short(old.get(name))}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    if differences:
        raise RegionfeatError(f"{problem}: {'; '.join(differences)}. {cure}")


def require_resumable(out: object, recorded: object, given: object) -> None:
    """Refuse to go on with a job in `out` that was given other settings or inputs."""
    cure = "Use the same settings, another --out, or --overwrite"
    require_same(recorded, given, f"{out} was started otherwise", cure)


def require_same_features(expected: Fingerprint, found: Fingerprint, problem: str, cure: str) -> None:
    """Features that the user has named pass for any of that name."""
    if found.sample is None and expected.name == found.name:
        return
    if found.source and found.best == expected.best:
        cure = f"If the features are of one kind, import these with --source {expected.name!r}"
    require_same(expected, found, problem, cure)


def _short(value: object) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) < 64 else f"{text[:16]}..."
