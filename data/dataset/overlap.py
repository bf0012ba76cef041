"""Whether two datasets hold the same photo, though their stores and data sets may name it differently."""

from collections.abc import Iterable, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from regionfeat.data.annotations.image_ids import published_number
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.manifests.schemas import Naming
from regionfeat.data.store.reader import Store

NEEDS_IMAGE_DATA = "prepare Visual Genome's questions with its image_data.json, which has their coco_id, beside them"


def photo_names(
    reference: str, naming: Naming, image_id: str, store: Store, coco_of_genome: dict[str, int | None]
) -> set[str]:
    """Everything that a photo is known by. Equal records are one photo under two file names."""
    names = {f"file:{image_id}:{store.source_bytes(image_id)}", f"record:{store.checksums(image_id)[0]:x}"}
    numbers: list[tuple[str, object] | None] = [published_number(image_id)]
    if naming in ("coco", "visual-genome"):
        numbers.append((naming, reference))
    if naming == "visual-genome" and reference in coco_of_genome:
        number = coco_of_genome[reference]
        numbers.append(("coco", number) if number else ("not-coco", reference))
    return names | {f"{owner}:{number}" for owner, number in filter(None, numbers)}


def known_names(datasets: Iterable[Dataset]) -> set[str]:
    return {name for dataset in datasets for names in _names(dataset) for name in names}


def names_of_rows(datasets: Sequence[Dataset], rows: Iterable[int]) -> set[str]:
    """Those of some images, whose rows count through the datasets' images in turn."""
    images = [own for dataset in datasets for own in _names(dataset)]
    return {name for row in rows for name in images[row]}


def is_among(datasets: Sequence[Dataset], names: set[str]) -> NDArray[np.bool_]:
    """For each image of the datasets in turn, whether it goes by any of `names`."""
    return np.array([not names.isdisjoint(own) for dataset in datasets for own in _names(dataset)])


def may_hide_shared(first: set[str], second: set[str]) -> bool:
    """Whether one side is COCO's, and the other is Visual Genome's with no COCO numbers to compare."""
    owners = [{name.partition(":")[0] for name in names} for names in (first, second)]
    return any(
        "coco" in one and "visual-genome" in other and not other & {"coco", "not-coco"}
        for one, other in (owners, owners[::-1])
    )


def masked(name: str) -> str:
    """A name as it is compared, and as a run keeps it. Runs are passed around, and a file's name may be private."""
    return f"file:{xxhash.xxh3_64_hexdigest(name.encode())}" if name.startswith("file:") else name


def _names(dataset: Dataset) -> list[list[str]]:
    images = dataset.images(["known_as"])["known_as"].to_pylist()
    if dataset.manifest.fingerprint.source:  # An import's file sizes are those of its files of features.
        return [[name for name in names if not name.startswith("file:")] for names in images]
    return [list(map(masked, names)) for names in images]
