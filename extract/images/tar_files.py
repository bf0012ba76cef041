"""Images in a tar file, such as WebDataset's and img2dataset's shards."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.images.members import (
    DAMAGE,
    Member,
    damaged_archive,
    image_name,
    open_archive,
    read_member,
    unpacked_path,
)

_STREAMING_BLOCK = 8 << 20


def list_members(archive: str) -> Iterator[Member]:
    return (member for member, _ in stream_members(archive))


def stream_members(archive: str) -> Iterator[tuple[Member, Callable[[], bytes | UnreadableImageError]]]:
    """Each member in turn, with a function that reads it before the next is asked for."""
    endings: dict[str, str] = {}
    files: dict[str, Member] = {}  # by path
    links: dict[str, str] = {}  # the path that each image's link leads to

    class Header(tarfile.TarInfo):
        """tarfile passes over a damaged header, and stops at a missing one, without a word."""

        @classmethod
        def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
            try:
                return super().fromtarfile(tar)
            except tarfile.HeaderError as error:
                endings[type(error).__name__] = str(error)
                raise

    with open_archive(archive, _STREAMING_BLOCK) as file:
        try:
            with tarfile.open(fileobj=file, tarinfo=Header, ignore_zeros=True) as tar:
                while info := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
                    name = image_name(info.name)
                    if info.isreg() and not info.issparse():
                        member = Member(name, info.size, _nanoseconds(info.mtime), info.offset_data)
                        files[unpacked_path(info.name)] = member
                        yield member, partial(_read, tar.fileobj, member.offset, member.size)
                    elif name and (info.islnk() or info.issym()):
                        start = posixpath.dirname(name) if info.issym() else ""
                        links[name] = unpacked_path(posixpath.join(start, info.linkname))
                    elif not info.isdir():
                        yield Member(None), bytes
                # Last and in order, since going back in a compressed tar unpacks it from its start.
                outside = Member(None, problem="it is a link that leads to no file in its archive")
                linked = [files.get(target, outside)._replace(name=name) for name, target in links.items()]
                for member in sorted(linked, key=lambda member: member.offset):
                    yield member, partial(_read, tar.fileobj, member.offset, member.size)
        except DAMAGE as error:
            endings["error"] = " ".join(str(error).split())
    endings.pop("EmptyHeaderError", None)
    has_end_marker = endings.pop("EOFHeaderError", None)
    if endings or not has_end_marker:
        yield damaged_archive(next(iter(endings.values()), "it has no end")), bytes


def read_members(archive: str, offsets: Sequence[int], sizes: Sequence[int]) -> Iterator[bytes | UnreadableImageError]:
    with open_archive(archive) as file, tarfile.open(fileobj=file, ignore_zeros=True) as tar:
        for offset, size in zip(offsets, sizes, strict=True):
            yield _read(tar.fileobj, offset, size)


def _read(unpacked: Any, offset: int, size: int) -> bytes | UnreadableImageError:
    def read(file: IO[bytes] = unpacked) -> bytes:
        file.seek(offset)
        return file.read(size)

    return read_member(read, size)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 10**9) if 0 < seconds < 2**33 else 0
