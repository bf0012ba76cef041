"""Finding a table's columns by their usual names."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regionfeat.data.errors import RegionfeatError

# From a table's headings to the one that holds each field. Empty if these cannot be its headings.
Layout = Callable[[tuple[str, ...]], Mapping[str, str]]

# A file's name goes before a number, which may only count the table's images.
IMAGE_NAMES = (
    *("image", "file_name", "image_filename", "image_file_name", "image_name", "image_path", "image_file", "image_id"),
    *("img", "img_name", "img_path", "img_file", "file", "file_path", "path", "photo", "photo_id", "picture", "img_id"),
)

_MOST_LISTED = 20


class Row(NamedTuple):
    place: str  # such as "line 3"
    cells: dict[str, Any]  # by field
    problem: str | None = None  # why it cannot be read
    section: str | None = None  # the sheet or the JSON key that it is under


class NoHeaderError(RegionfeatError):
    """A file does not have the columns that are needed. Whoever asked for them says which."""

    def __init__(self, path: Path, headings: Iterable[object]) -> None:
        self.headings = tuple(filter(None, (str(heading).strip() for heading in headings)))
        listed = ", ".join(repr(heading[:40]) for heading in self.headings[:_MOST_LISTED])
        super().__init__(f"{path} has the columns {listed}" if listed else f"{path} has no columns")


def plain_heading(heading: str) -> str:
    """The same for "image_id", "Image ID" and "imageId"."""
    return re.sub(r"[\s_-]", "", heading).lower()


def find_columns(headings: Sequence[str], usual_names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each field, the heading that is the earliest of its names. No heading serves two fields."""
    free, found = {plain_heading(heading): heading for heading in reversed(headings)}, {}
    for field, names in usual_names.items():
        if name := next(filter(free.__contains__, map(plain_heading, names)), None):
            found[field] = free.pop(name)
    return found
