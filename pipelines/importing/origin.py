"""What kind of features some files hold, by their first rows, and whether a store holds the same."""

import itertools
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.exchange.formats import FeatureFile
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.fingerprint import Fingerprint, require_same
from regionfeat.data.manifests.schemas import Origin, StoreManifest
from regionfeat.data.regions import NO_LABELS, Labels, Regions
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import encode_regions
from regionfeat.data.store.shards import checksum_of
from regionfeat.extract.images.image_file import printable
from regionfeat.pipelines.importing.rows import rows_of

_SAMPLED_ROWS = 9
_NAMES_SHOWN = 3


def origin_of(files: list[FeatureFile], sample: list[Regions], source: str | None, labels: Labels | None) -> Origin:
    """That of the exports, or else one made from the files; with what the user has said in its place."""
    kinds = [file.origin and (file.origin.fingerprint.name, file.origin.labels) for file in files]
    other = next((file for file, kind in zip(files, kinds, strict=True) if kind != kinds[0]), None)
    if other and source is None:
        raise RegionfeatError(
            f"{files[0].path} and {other.path} are not known to be the same kind of features. "
            "Import them apart, or if they are, name the kind with --source"
        )
    carried = (None if other else files[0].origin) or Origin(_own_fingerprint(files, sample), NO_LABELS)
    owners = {file.origin and file.origin.numbers for file in files}
    fingerprint = Fingerprint(source=source) if source else carried.fingerprint
    return Origin(fingerprint, labels or carried.labels, carried.numbers if len(owners) == 1 else None)


def _own_fingerprint(files: list[FeatureFile], sample: list[Regions]) -> Fingerprint:
    """Any detector's file may be called features.tsv, so its first values count too."""
    names = sorted({printable(file.name()) for file in files})
    more = f" and {len(names) - _NAMES_SHOWN} more ({digest(names)})" if len(names) > _NAMES_SHOWN else ""
    values = digest([checksum_of(regions.features.tobytes()) for regions in sample])
    return Fingerprint(source=", ".join(names[:_NAMES_SHOWN]) + more, sample=values)


def first_intact(files: list[FeatureFile]) -> list[Regions]:
    """The same rows, in whatever order the files were given."""
    rows = rows_of(sorted(files, key=lambda file: file.path.name))
    sample = list(itertools.islice((row.outcome for _, row in rows if isinstance(row.outcome, Regions)), _SAMPLED_ROWS))
    if not sample:
        first = next((f"{row.place}: {row.outcome}" for _, row in rows_of(files)), f"{files[0].path.name} is empty")
        raise RegionfeatError(f"nothing could be imported. {first}")
    return sample


def commonest_shape(sample: list[Regions]) -> tuple[int, str]:
    """By vote, since a row that is cut at the right place looks narrower."""
    votes = Counter((regions.features.shape[1], regions.features.dtype.name) for regions in sample)
    return max(votes, key=lambda shape: (votes[shape], shape))


def require_same_features(store: Store, new: StoreManifest, files: list[FeatureFile], sample: list[Regions]) -> None:
    """The store keeps its own fingerprint, so what is added must be of its kind."""
    old, problem = store.manifest, f"these are not the features of {store.path}"
    if old.weights:
        raise RegionfeatError(f"{store.path} was extracted. Import into another --out, and `merge` the two")
    kinds = [{"source": m.fingerprint.name, "feature width": m.feature_width, "dtype": m.dtype} for m in (old, new)]
    cure = f"Use another --out, or --overwrite; or if they are of the same kind, pass --source {old.fingerprint.name!r}"
    require_same(kinds[0], kinds[1], problem, cure)
    only_named_alike = new.fingerprint.sample and new.fingerprint != old.fingerprint
    if only_named_alike and not _continues(store, files, sample):
        raise RegionfeatError(f"{problem}: the files have the same name as its own, and other values. {cure}")
    if new.labels.objects and new.labels != old.labels:
        raise RegionfeatError(f"{store.path} was imported with other label names, or none; use --overwrite")
    if len({new.numbers, old.numbers} - {None}) > 1:
        raise RegionfeatError(f"{store.path} has {old.numbers}'s numbers, and these are {new.numbers}'s")


def _continues(store: Store, files: list[FeatureFile], sample: list[Regions]) -> bool:
    """Whether the files are the store's own, as they were or mended, or are more from the same folder."""
    if not store or _holds_any(store, sample):
        return True
    sources, paths = set(store.index["source"].unique().to_pylist()), {printable(str(file.path)) for file in files}
    stored = sum(regions.id in store for regions in sample)
    if stored > 1 or (not stored and paths <= sources):  # Every value has changed, as under another detector.
        return False
    return not set(map(os.path.dirname, paths)).isdisjoint(map(os.path.dirname, sources))


def _holds_any(store: Store, sample: list[Regions]) -> bool:
    stored = (regions for regions in sample if regions.id in store)
    return any(checksum_of(encode_regions(regions)) == store.checksums(regions.id)[0] for regions in stored)


def is_same_import(out: Path, fingerprint: Fingerprint, sample: list[Regions]) -> bool:
    """Whether --overwrite is reading the store's own files again, so that its datasets and runs still apply."""
    with suppress(DamagedError):
        old = Store(out)
        same_name = fingerprint.sample is not None and old.manifest.fingerprint.name == fingerprint.name
        return same_name and _holds_any(old, sample)
    return False
