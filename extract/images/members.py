"""What the readers of archives share."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, NamedTuple

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.locations import is_remote, location

MOST_BYTES = 10**9
# As the standard library and Arrow report damage, encryption and unknown compression.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


class Member(NamedTuple):
    """A file in an archive, or a row of Parquet."""

    name: str | None  # None if it is no image
    size: int = 0
    mtime_ns: int = 0  # 0 if it has no time but its archive's
    offset: int = 0  # in bytes, or rows
    row_group: int | None = None
    problem: str | None = None  # With an empty name, it stands for whatever the archive has lost.


def is_image_name(path: str) -> bool:
    """macOS leaves a "._" file of metadata beside each file that it copies, and hidden folders hold thumbnails."""
    folders, _, name = f"/{path}".rpartition("/")
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("._") and "/." not in folders


def unpacked_path(member: str) -> str:
    return posixpath.normpath("/" + member.replace("\\", "/").lstrip("/")).lstrip("/")


def image_name(member: str) -> str | None:
    """The path that the member would be unpacked to, if it is an image."""
    path = unpacked_path(member)
    return path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace") if is_image_name(path) else None


def damaged_archive(why: object) -> Member:
    return Member("", problem=f"the archive is damaged or cut short, so images may be missing ({why})")


def open_archive(archive: str, block_size: int = 1 << 20) -> IO[bytes]:
    """`block_size` is how far a request to a bucket reads ahead."""
    path = location(archive)
    return path.open("rb", **({"block_size": block_size} if is_remote(path) else {}))  # type: ignore[call-overload]


def read_member(read: Callable[[], bytes], size: int) -> bytes | UnreadableImageError:
    if size > MOST_BYTES:
        return UnreadableImageError(f"over the limit of {MOST_BYTES // 10**9} GB for a file in an archive")
    try:
        content = read()
    except DAMAGE as error:
        return UnreadableImageError(f"it cannot be read from its archive ({error})")
    return content if len(content) == size else UnreadableImageError("its archive is cut short")
