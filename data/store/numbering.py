"""Whose numbers a store's bare ids are. COCO's image 9 and Visual Genome's image 9 are two photos."""

import re

import pyarrow.compute as pc

from regionfeat.data.annotations.image_ids import AMBIGUITY_CURE, ImageFinder, published_number
from regionfeat.data.annotations.records import NUMBERINGS
from regionfeat.data.errors import SettingError
from regionfeat.data.manifests.schemas import Naming
from regionfeat.data.store.reader import Store

# The published feature files. "genome" in a name is what the detector was trained on, and not whose photos they are.
_PUBLISHED: dict[Naming, str] = {
    "coco": r"(trainval|test201[45]|karpathy_(train|val|test))_resnet101_faster_rcnn_genome(_36)?\.tsv(\.\d+)?"
    r"|(train|val|trainval|test)201[457](_obj36\.tsv|\.lmdb)|coco(bu|talk)_att/\d+\.npz",
    "visual-genome": r"(vg_gqa|gqa_testdev)_obj36\.tsv|gqa_objects(_\d+)?\.h5",
}


def require_numbering(numbers: str | None) -> None:
    if numbers not in (None, *NUMBERINGS):
        raise SettingError(f"numbers must be {' or '.join(NUMBERINGS)}, not {numbers!r}")


def numbered_ids(store: Store, stated: str | None = None) -> dict[str, Naming | None]:
    """Each id that is a bare number, and whose it is: as `stated`, as the store was told, or as its file is named."""
    bare = store.index.select(["id", "source"]).filter(pc.utf8_is_decimal(store.index["id"]))
    ids, sources = bare["id"].to_pylist(), bare["source"].to_pylist()
    told = stated or store.manifest.numbers
    owners = {source: told or _publisher(source) for source in set(sources)}
    return {image_id: owners[source] for image_id, source in zip(ids, sources, strict=True)}  # type: ignore[misc]


def store_numbering(store: Store) -> Naming | None:
    """Whose numbers the ids are in a format that keeps only their digits, if all are known to be one data set's."""
    bare, owners = numbered_ids(store), set[Naming | None]()
    for image_id in store:
        published = published_number(image_id)
        owners.add(published[0] if published else bare.get(image_id))
        if None in owners or len(owners) > 1:
            return None
    return next(iter(owners), None)


def finder_in(
    store: Store, prefix: str = "", numbers: str | None = None, with_failed: bool = False, cure: str = AMBIGUITY_CURE
) -> ImageFinder:
    """Finds images in a store, by all that it knows of them."""
    index = store.entries if with_failed else store.index
    ids, files = index["id"].to_pylist(), {}
    if store.manifest.weights:  # or its sources are files of features
        files = dict(zip(ids, index["source"].to_pylist(), strict=True))
    return ImageFinder(ids, prefix, cure, numbered=numbered_ids(store, numbers), files=files)


def _publisher(source: str) -> Naming | None:
    parts = source.rsplit("/", 2)
    endings = parts[-1], "/".join(parts[-2:])
    return next(
        (owner for owner, name in _PUBLISHED.items() if any(map(re.compile(name, re.I).fullmatch, endings))), None
    )
