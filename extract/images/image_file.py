"""Where an image is, and reading it from there."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.locations import is_url, location
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.extract.images.archives import archive_of, read_members

Content = str | bytes | UnreadableImageError  # a local file's path, an image file's bytes, or why there is neither

_DOWNLOADS_AT_ONCE = 16


class ImageFile(NamedTuple):
    """A file that cannot be reached has -1 for its size and time. The last three fields are as for a `Member`."""

    id: str
    path: str  # absolute, or a URL; in an archive, ARCHIVE::NAME or ARCHIVE::ROW
    size: int
    mtime_ns: int
    offset: int = 0
    row_group: int | None = None
    problem: str | None = None


def is_local_file(path: str) -> bool:
    return not is_url(path) and archive_of(path) is None


def in_reading_order(images: Iterable[ImageFile]) -> list[ImageFile]:
    """Each archive's images together, as they lie in it. Others keep their order."""
    loose, archives = list[ImageFile](), dict[str, list[ImageFile]]()
    for image in images:
        (archives.setdefault(archive, []) if (archive := archive_of(image.path)) else loose).append(image)
    return loose + [image for held in archives.values() for image in sorted(held, key=lambda image: image.offset)]


def read_images(images: Iterable[ImageFile]) -> Iterator[Content]:
    """The images are in reading order."""

    def place(image: ImageFile) -> tuple[str | None, str | None, bool]:
        return image.problem, archive_of(image.path), is_url(image.path)

    for (problem, archive, is_remote), group in itertools.groupby(images, place):
        together = list(group)
        if problem:
            yield from (UnreadableImageError(problem) for _ in together)
        elif archive:
            yield from read_members(archive, [image.offset for image in together], [image.size for image in together])
        elif is_remote:
            yield from (content.result() for _, content in look_ahead(_download, together, _DOWNLOADS_AT_ONCE))
        else:
            yield from (image.path for image in together)


def printable(path: str) -> str:
    """The path with any bytes that are not UTF-8 written as escapes, so that it can be stored."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def _download(image: ImageFile) -> Content:
    try:
        return location(image.path).read_bytes()
    except FileNotFoundError:
        return UnreadableImageError("No such file")
    except PermissionError:
        return UnreadableImageError("Permission denied")
