"""Whether two datasets hold the same photo, though their stores and data sets may name it differently."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.image_ids import published_number
from regionfeat.data.annotations.questions import Question
from regionfeat.data.dataset import Dataset
from regionfeat.data.store import Store

NEEDS_IMAGE_DATA = "prepare Visual Genome's questions with its image_data.json, which has their coco_id, beside them"


def photo_names(question: Question, image_id: str, store: Store, coco_of_genome: dict[str, int | None]) -> set[str]:
    """Everything that the question's photo is known by. Equal records are one photo under two file names."""
    names = {f"file:{image_id}:{store.source_bytes(image_id)}", f"record:{store.checksums(image_id)[0]:x}"}
    numbers: list[tuple[str, object] | None] = [published_number(image_id)]
    if question.naming in ("coco", "visual-genome"):
        numbers.append((question.naming, question.image))
    if question.naming == "visual-genome" and question.image in coco_of_genome:
        number = coco_of_genome[question.image]
        numbers.append(("coco", number) if number else ("not-coco", question.image))
    return names | {f"{owner}:{number}" for owner, number in filter(None, numbers)}


def known_names(datasets: Iterable[Dataset]) -> set[str]:
    return {name for dataset in datasets for names in _names(dataset) for name in names}


def may_hide_shared(first: set[str], second: set[str]) -> bool:
    """Whether one side is COCO's, and the other is Visual Genome's with no COCO numbers to compare."""
    owners = [{name.partition(":")[0] for name in names} for names in (first, second)]
    return any(
        "coco" in one and "visual-genome" in other and not other & {"coco", "not-coco"}
        for one, other in (owners, owners[::-1])
    )


def count_shared(dataset: Dataset, names: set[str]) -> int:
    """How many of the dataset's images go by any of `names`."""
    return sum(not names.isdisjoint(own) for own in _names(dataset))


def shared_with_rows(datasets: Sequence[Dataset], rows: Iterable[int]) -> NDArray[np.bool_]:
    """For each image of the datasets in turn, whether it is the same photo as one of those in `rows`."""
    images = [own for dataset in datasets for own in _names(dataset)]
    names = {name for row in rows for name in images[row]}
    return np.array([not names.isdisjoint(own) for own in images])


def _names(dataset: Dataset) -> list[list[str]]:
    return dataset.images(["known_as"])["known_as"].to_pylist()
