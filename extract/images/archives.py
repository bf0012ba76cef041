"""The images in a zip, tar or Parquet file, read where it lies. Each kind of archive has a module of its own."""

import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.locations import is_remote, location
from regionfeat.extract.images import parquet_files, tar_files, zip_files
from regionfeat.extract.images.members import Member

_COMPRESSED_TARS = (".tar.gz", ".tgz")
_KINDS = {".zip": zip_files, ".parquet": parquet_files, **dict.fromkeys((".tar", *_COMPRESSED_TARS), tar_files)}
ARCHIVE_SUFFIXES = tuple(_KINDS)
SEPARATOR = "::"  # between an archive's path and a member's name, in an image's path
_MEMBER_PATH = re.compile(f"(.*?(?:{'|'.join(map(re.escape, _KINDS))})){SEPARATOR}", re.IGNORECASE | re.DOTALL)


def archive_of(path: str) -> str | None:
    """The archive that holds the image with this path, if one does."""
    match = SEPARATOR in path and _MEMBER_PATH.match(path)
    return match[1] if match else None


def is_listed_by_streaming(archive: str) -> bool:
    """A tar has no table of contents, and only a plain local one lets its members' bytes be passed over."""
    return _kind(archive) is tar_files and (is_compressed_tar(archive) or is_remote(location(archive)))


def is_compressed_tar(archive: str) -> bool:
    return archive.lower().endswith(_COMPRESSED_TARS)


def list_members(archive: str) -> list[Member]:
    return list(_kind(archive).list_members(archive))


def read_members(archive: str, offsets: Sequence[int], sizes: Sequence[int]) -> Iterator[bytes | UnreadableImageError]:
    """`offsets` are in rising order."""
    yield from _kind(archive).read_members(archive, offsets, sizes)


def _kind(archive: str) -> ModuleType:
    return next(kind for suffix, kind in _KINDS.items() if archive.lower().endswith(suffix))
