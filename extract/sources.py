"""From the folders, files and lists that a user names to images with ids."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_text

_LIST_SUFFIXES = (".txt", ".lst", ".list")


class ImageFile(NamedTuple):
    """`path` is absolute. A file that cannot be reached has -1 for its size and time."""

    id: str
    path: str
    size: int
    mtime_ns: int


class Found(NamedTuple):
    images: list[ImageFile]  # sorted by id
    skipped: int  # files in the folders that are not images


def find_images(inputs: Iterable[str | os.PathLike[str]], root: str | os.PathLike[str] | None = None) -> Found:
    """Name each image as `cp -r` would, or by its path below `root`. Two files with one id are refused."""
    images: dict[str, ImageFile] = {}
    skipped = 0
    for given in inputs:
        for name, path in _files(os.fspath(given), root):
            if name is None:
                skipped += 1
                continue
            image = describe_file(printable(name if root is None else _below(root, path)), path)
            other = images.setdefault(image.id, image)
            if other.path != path and os.path.realpath(other.path) != os.path.realpath(path):
                raise RegionfeatError(
                    f"two images would have the id {image.id}: {other.path} and {path}. "
                    "Give --root a folder that holds both"
                )
    return Found(sorted(images.values()), skipped)


def printable(path: str) -> str:
    """The path with any bytes that are not UTF-8 written as escapes, so that it can be stored."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def _files(given: str, root: str | os.PathLike[str] | None) -> Iterator[tuple[str | None, str]]:
    """Each file's default id, or None if it is no image, and its absolute path."""
    path = os.path.abspath(given)
    if os.path.isdir(path):
        yield from _walk(path, os.path.basename(path), frozenset())
    elif not os.path.exists(path):
        raise RegionfeatError(f"{given} does not exist")
    elif path.lower().endswith(_LIST_SUFFIXES):
        for line in read_text(Path(path)).splitlines():
            if written := line.strip().strip('"'):
                yield written, _listed_path(written, [root or os.curdir, os.curdir, os.path.dirname(path)])
    else:
        yield os.path.basename(path), path


def _listed_path(written: str, folders: list[str | os.PathLike[str]]) -> str:
    choices = [os.path.abspath(os.path.join(folder, written)) for folder in folders]
    return next(filter(os.path.exists, choices), choices[0])


def _walk(folder: str, name: str, ancestors: frozenset[str]) -> Iterator[tuple[str | None, str]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of links
        return
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk(entry.path, f"{name}/{entry.name}", ancestors | {real})
        else:  # macOS leaves a "._" file of metadata beside each file that it copies.
            is_image = entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.name.startswith("._")
            yield f"{name}/{entry.name}" if is_image else None, entry.path


def _below(root: str | os.PathLike[str], path: str) -> str:
    relative = os.path.relpath(path, root)
    if relative.startswith(os.pardir + os.sep):
        raise RegionfeatError(f"{path} is not under --root {os.fspath(root)}")
    return relative


def describe_file(image_id: str, path: str) -> ImageFile:
    try:
        status = os.stat(path)
    except OSError:  # Decoding will record the reason.
        return ImageFile(image_id, path, -1, -1)
    return ImageFile(image_id, path, status.st_size, status.st_mtime_ns)
