"""What every reader of boxes gives, and which image file it means."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.manifests.schemas import Naming
from regionfeat.data.regions import Relation


class AnnotatedImage(NamedTuple):
    """Row i of `boxes`, `names` and `attributes` is one object, in the order of the files. A name may be empty."""

    reference: str  # for `ImageFinder`
    naming: Naming
    size: tuple[int, int] | None  # width and height, if the annotations say
    boxes: NDArray[np.float32]  # (N, 4) as x1, y1, x2, y2; they may overrun the image
    names: tuple[str, ...]
    attributes: tuple[tuple[str, ...], ...]
    relations: tuple[Relation, ...] = ()
    crowd: tuple[int, ...] = ()  # the rows that COCO marks as a crowd, or Open Images as a group
    coco_id: int | None = None  # in a COCO file, or of a Visual Genome photo that is COCO's too
    in_shares: bool = False  # of the image's width and height, rather than in pixels
    problem: str | None = None  # why its boxes cannot be used
    other_name: str | None = None  # tried if no image answers to `reference`

    def as_reference(self) -> Reference:
        return Reference(self.reference, self.naming, self.coco_id)


def broken_image(reference: str, naming: Naming, problem: str) -> AnnotatedImage:
    """It fails whole, since leaving one box out would shift the rows of the others."""
    return AnnotatedImage(reference, naming, None, np.zeros((0, 4), np.float32), (), (), problem=problem)


def find_image_ids(annotated: Sequence[AnnotatedImage], files: Mapping[str, str], cure: str) -> list[str | None]:
    """Each one's id among those of `files`, or None. `cure` is offered for a name that could mean two."""
    finder = ImageFinder(files, cure=cure, files=files)
    by_file = {os.path.normpath(file): image_id for image_id, file in files.items()}
    named = (Reference(image.reference, image.naming) for image in annotated if image.reference not in by_file)
    by_name = finder.find_all(named)
    image_ids = [by_file.get(image.reference) or by_name[image.reference] for image in annotated]
    taken = set(image_ids)
    for row, image in enumerate(annotated):
        if image.other_name and not image_ids[row]:
            image_id = finder.find(image.other_name, image.naming)
            image_ids[row] = None if image_id in taken else image_id
    return image_ids
