"""From the folders, files, archives and lists that a user names to images with ids."""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import NoImagesError, RegionfeatError, SettingError, SharedIdError
from regionfeat.data.io.files import file_digest, read_text
from regionfeat.data.io.locations import is_remote, is_url, location
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.extract.images.archives import (
    ARCHIVE_SUFFIXES,
    SEPARATOR,
    archive_of,
    is_listed_by_streaming,
    list_members,
)
from regionfeat.extract.images.image_file import ImageFile, in_reading_order, is_local_file, printable, read_images
from regionfeat.extract.images.members import Member, is_image_name
from regionfeat.extract.images.parquet_files import holds_web_addresses
from regionfeat.extract.images.versions import FileVersion, file_version, files_below

Given = str | os.PathLike[str]
Listings = Callable[[ImageFile], list[Member] | None]  # an archive's members, if an earlier job has noted them

_LIST_SUFFIXES, _TABLE_SUFFIXES = (".txt", ".lst", ".list"), (".csv", ".tsv", ".json", ".jsonl")
_WEB_ADDRESS = re.compile(r"(?<![\w/.])https?://", re.IGNORECASE)
_LISTED_AT_ONCE = 8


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


class Archive(NamedTuple):
    file: ImageFile
    is_in_ids: bool = False  # as with a --root

    def image(self, member: Member) -> ImageFile:
        file, is_row = self.file, member.row_group is not None
        name = member.name or ""
        path = f"{file.path}{SEPARATOR}{member.offset if is_row else name}"
        if not name:
            name = file.id
        elif self.is_in_ids and is_row:  # A table may use one path for many pictures.
            has_path = name != f"{posixpath.basename(file.path)}/{member.offset}"
            name = f"{file.id}/{member.offset}" + (f"/{name}" if has_path else "")
        elif self.is_in_ids:
            name = f"{file.id}/{name}"
        return ImageFile(printable(name), path, member.size, member.mtime_ns or file.mtime_ns, *member[3:])


@dataclass
class Found:
    images: list[ImageFile] = field(default_factory=list)  # sorted by id
    skipped: int = 0  # files that are not images, and archives with none
    in_other_parts: int = 0
    archives: list[Archive] = field(default_factory=list)
    unlisted: list[Archive] = field(default_factory=list)  # those whose images are not known until they are read


def find_images(
    inputs: Iterable[Given], root: Given | None = None, part: Partition | None = None, listings: Listings | None = None
) -> Found:
    """Name each image as `cp -r` or unpacking would, or by its path below `root`. Two with one id are refused.

    With `listings`, an archive that would have to be streamed just to be listed is left among the `unlisted`.
    """
    found, images, rivals = Found(), dict[str, ImageFile](), list[tuple[ImageFile, ImageFile]]()
    above = None if root is None else posixpath.join(absolute(root), "")

    def add(image: ImageFile) -> None:
        if part and not part.holds(image.id):
            found.in_other_parts += 1
        elif (other := images.setdefault(image.id, image)) != image:
            rivals.append((other, image))

    for given in inputs:
        for name, path, version in _files(given, root):
            if name is None:
                found.skipped += 1
                continue
            if above and not path.startswith(above):
                raise RegionfeatError(f"{path} is not under --root {above}")
            name = printable(path.removeprefix(above) if above else name)
            if _is_archive(path):
                found.archives.append(Archive(ImageFile(name, path, *(version or file_version(path))), bool(above)))
            elif part and not part.holds(name):  # which need not be looked at
                found.in_other_parts += 1
            else:
                add(ImageFile(name, path, *(version or file_version(path))))

    def members_of(archive: Archive) -> list[Member] | None:
        if archive.file.size < 0:
            return [Member("", problem="No such file or directory")]
        is_deferred = listings and is_listed_by_streaming(archive.file.path)
        return listings(archive.file) if listings and is_deferred else list_members(archive.file.path)

    for archive, listing in look_ahead(members_of, found.archives, _LISTED_AT_ONCE):
        if (members := listing.result()) is None:
            found.unlisted.append(archive)
            continue
        held = [member for member in members if member.name is not None]
        if held and held[0].row_group is None:  # As on unpacking, the last file of a name replaces the others.
            held = list({member.name: member for member in held}.values())
        found.skipped += len(members) - len(held) if held else 1
        for member in held:
            add(archive.image(member))
    _require_same_pictures(rivals)
    found.images = [images[image_id] for image_id in sorted(images)]
    return found


def find_local_images(inputs: Iterable[Given]) -> list[ImageFile]:
    """For the commands that open each file by its path."""
    found = find_images(inputs, listings=lambda archive: None)
    for image in (*(archive.file for archive in found.archives if found.images or found.unlisted), *found.images):
        if _is_archive(image.path) or not is_local_file(image.path):
            raise RegionfeatError(f"only `extract` reads archives and URLs; unpack or download {image.path} first")
    return found.images


def require_images(found: Found, inputs: Iterable[Given]) -> None:
    if not (found.images or found.in_other_parts or found.unlisted):
        for path in (archive.file.path for archive in found.archives[:1]):
            if path.lower().endswith(".parquet") and holds_web_addresses(path):
                raise _web_addresses(path)
        raise NoImagesError(f"no images in {', '.join(map(str, inputs))} ({found.skipped:,} other files)")
    if found.images and not (found.in_other_parts or found.unlisted) and all(image.size < 0 for image in found.images):
        raise RegionfeatError(f"none of the images exists; the first would be {found.images[0].path}")


def single_image(given: Given, root: Given | None = None) -> ImageFile:
    """Named as `find_images` would name it. A file that is not there fails when it is read."""
    path = absolute(given)
    name = posixpath.basename(path) if root is None else path.removeprefix(posixpath.join(absolute(root), ""))
    return describe_file(printable(name), path)


def describe_file(image_id: str, path: str) -> ImageFile:
    return ImageFile(image_id, path, *file_version(path))


def absolute(given: Given) -> str:
    place = location(given)
    return str(place).rstrip("/") if is_remote(place) else os.path.abspath(place)


class _File(NamedTuple):
    name: str | None  # its default id, or None if it is to be skipped
    path: str
    version: FileVersion | None = None  # if finding it has told


def _files(given: Given, root: Given | None) -> Iterator[_File]:
    path = absolute(given)
    place, name = location(path), posixpath.basename(path)
    if not place.exists():
        raise RegionfeatError(f"{given} does not exist")
    if not _WEB_ADDRESS.match(path) and place.is_dir():
        yield from _in_folder(path, name)
    elif path.lower().endswith(_LIST_SUFFIXES):
        yield from _in_list(place, root)
    elif path.lower().endswith(_TABLE_SUFFIXES) and _WEB_ADDRESS.search(_beginning(place)):
        raise _web_addresses(path)
    else:
        yield _File(name, path)


def _in_folder(folder: str, name: str) -> Iterator[_File]:
    """Its archives count only if it has no loose image, since they are mostly what those were unpacked from."""
    archives, has_images = [], False
    for below, version in files_below(folder) if is_url(folder) else _walk(folder, "", frozenset()):
        file = _File(f"{name}/{below}", posixpath.join(folder, below), version)
        if is_image_name(below):
            has_images = True
            yield file
        elif _is_archive(below) and "/." not in f"/{below}":
            archives.append(file)
        else:
            yield file._replace(name=None)
    yield from (file._replace(name=None) if has_images else file for file in sorted(archives))


def _walk(folder: str, below: str, ancestors: frozenset[str]) -> Iterator[tuple[str, None]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of links
        return
    inner = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                inner.append(entry)
            else:
                yield below + entry.name, None
    for entry in inner:
        yield from _walk(entry.path, f"{below}{entry.name}/", ancestors | {real})


def _in_list(listing: Path, root: Given | None) -> Iterator[_File]:
    folders = [absolute(root or os.curdir), os.getcwd(), absolute(listing.parent)]
    for line in read_text(listing).splitlines():
        if written := line.strip().strip('"'):
            if _WEB_ADDRESS.match(written) and not _is_archive(written):
                raise _web_addresses(str(listing))
            if is_url(written):
                yield _File(written.partition("://")[2].partition("/")[2], absolute(written))
                continue
            joined = (posixpath.join(folder, written) for folder in folders)
            choices = [path if is_url(path) else os.path.abspath(path) for path in joined]
            yield _File(written, next((path for path in choices if file_version(path).size >= 0), choices[0]))


def _is_archive(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def _beginning(place: Path) -> str:
    with place.open("rb") as file:
        return file.read(1 << 16).decode(errors="replace")


def _web_addresses(path: str) -> RegionfeatError:
    return RegionfeatError(
        f"{path} holds web addresses, not images. Download them with img2dataset "
        "(https://github.com/rom1504/img2dataset), and give `extract` the folder that it writes"
    )


def _require_same_pictures(rivals: list[tuple[ImageFile, ImageFile]]) -> None:
    """Local files with one id must be one file. Archives often repeat a picture, so there its bytes decide."""
    local = [pair for pair in rivals if is_local_file(pair[0].path) and is_local_file(pair[1].path)]
    clashes = [(one, other) for one, other in local if os.path.realpath(one.path) != os.path.realpath(other.path)]
    others = sorted(set(rivals) - set(local), key=lambda pair: pair[0].id)
    images = in_reading_order({image for pair in others for image in pair})
    digests = dict(zip(images, map(_content_digest, read_images(images)), strict=True))
    clashes += [(one, other) for one, other in others if digests[one] != digests[other]]
    for one, other in clashes:
        cure = "Give --root a folder that holds both"
        if any(is_listed_by_streaming(archive) for image in (one, other) if (archive := archive_of(image.path))):
            cure += ", and --overwrite if either has been stored"
        raise SharedIdError(f"two images would have the id {one.id}: {one.path} and {other.path}. {cure}")


def _content_digest(content: object) -> object:
    if isinstance(content, str):
        return file_digest(Path(content))
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else str(content)
