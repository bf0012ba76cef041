"""A split given as a text file with an image's name on each line."""

import logging
from pathlib import Path

from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.annotations.records import Annotation
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_text

_log = logging.getLogger(__name__)


def only_listed(questions: list[Annotation], path: Path) -> list[Annotation]:
    """Those on the listed images. Names match as a store's ids do, so a list may add folders or omit extensions."""
    names = {line.strip().replace("\\", "/") for line in read_text(path).split("\n")} - {""}
    if not names:
        raise RegionfeatError(f"{path} is empty; it should have an image's name on each line")
    finder = ImageFinder(names)
    listed = finder.find_all(Reference(question.image, question.naming) for question in questions)
    unknown = sorted(names.difference(listed.values()))
    if len(unknown) == len(names):
        raise RegionfeatError(
            f"the annotations have none of the images in {path}, such as {unknown[0][:80]!r}; is the list theirs?"
        )
    if unknown:
        _log.warning("The annotations lack %s of the images in %s, such as %r", len(unknown), path, unknown[0][:80])
    return [question for question in questions if listed[question.image]]
