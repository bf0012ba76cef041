"""A split given as a text file with an image's name on each line."""

import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.annotations.annotation_table import AnnotationTable
from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_text

_log = logging.getLogger(__name__)


def read_image_list(path: Path) -> list[str]:
    names = [name for line in read_text(path).split("\n") if (name := line.strip().replace("\\", "/"))]
    if not names:
        raise RegionfeatError(f"{path} is empty; it should have an image's name on each line")
    return names


def only_listed(questions: AnnotationTable, path: Path) -> AnnotationTable:
    """Those on the listed images. Names match as a store's ids do, so a list may add folders or omit extensions."""
    names = set(read_image_list(path))
    finder = ImageFinder(names)
    listed = finder.find_all(Reference(*pair) for pair in questions.namings.items())
    unknown = sorted(names.difference(listed.values()))
    if len(unknown) == len(names):
        raise RegionfeatError(
            f"the annotations have none of the images in {path}, such as {unknown[0][:80]!r}; is the list theirs?"
        )
    if unknown:
        _log.warning("The annotations lack %s of the images in %s, such as %r", len(unknown), path, unknown[0][:80])
    kept = pa.array([reference for reference, name in listed.items() if name], pa.string())
    return questions.where(lambda piece: pc.is_in(piece["image"], kept))
