"""From the folders, files and lists that a user names to images with ids."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import read_text

_LIST_SUFFIXES = (".txt", ".lst", ".list")


class ImageFile(NamedTuple):
    """`path` is absolute. A file that cannot be reached has -1 for its size and time."""

    id: str
    path: str
    size: int
    mtime_ns: int


class Partition(NamedTuple):
    """A share of the images that depends on their ids alone, so that it stays the same as others come and go."""

    number: int  # from 1
    of: int

    @classmethod
    def parse(cls, text: str) -> "Partition":
        """0/N is N/N, so that a job array may count from 0 or from 1."""
        match = re.fullmatch(r"\s*([0-9]{1,9})/([0-9]{1,9})\s*", text)
        if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
            raise SettingError(f"part must be I/N with I from 1 to N, such as 3/8, not {text!r}")
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def holds(self, image_id: str) -> bool:
        return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) % self.of == self.number - 1

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class Found(NamedTuple):
    images: list[ImageFile]  # sorted by id
    skipped: int  # files in the folders that are not images
    in_other_parts: int


def find_images(
    inputs: Iterable[str | os.PathLike[str]], root: str | os.PathLike[str] | None = None, part: Partition | None = None
) -> Found:
    """Name each image as `cp -r` would, or by its path below `root`. Two files with one id are refused."""
    images: dict[str, ImageFile] = {}
    skipped = in_other_parts = 0
    above = None if root is None else os.path.join(os.path.abspath(root), "")
    for given in inputs:
        for name, path in _files(os.fspath(given), root):
            if name is None:
                skipped += 1
                continue
            if above and not path.startswith(above):
                raise RegionfeatError(f"{path} is not under --root {above}")
            image_id = printable(path.removeprefix(above) if above else name)
            if part and not part.holds(image_id):
                in_other_parts += 1
                continue
            other = images.setdefault(image_id, describe_file(image_id, path))
            if other.path != path and os.path.realpath(other.path) != os.path.realpath(path):
                raise RegionfeatError(
                    f"two images would have the id {image_id}: {other.path} and {path}. "
                    "Give --root a folder that holds both"
                )
    return Found([images[image_id] for image_id in sorted(images)], skipped, in_other_parts)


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
    inner = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                inner.append(entry)
            else:  # macOS leaves a "._" file of metadata beside each file that it copies.
                is_image = entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.name.startswith("._")
                yield f"{name}/{entry.name}" if is_image else None, entry.path
    for entry in inner:
        below = _walk(entry.path, f"{name}/{entry.name}", ancestors | {real})
        yield from ((None, path) for _, path in below) if entry.name.startswith(".") else below  # thumbnails and such


def describe_file(image_id: str, path: str) -> ImageFile:
    try:
        status = os.stat(path)
    except OSError:  # Decoding will record the reason.
        return ImageFile(image_id, path, -1, -1)
    return ImageFile(image_id, path, status.st_size, status.st_mtime_ns)
