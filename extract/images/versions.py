"""A file's size and time, here or in a bucket, by which a later job tells whether it has changed."""

import os
import zlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from regionfeat.data.io.locations import is_url, location

_TIME_FIELDS = ("LastModified", "mtime", "last_modified", "created")  # as fsspec's file systems call it


class FileVersion(NamedTuple):
    """Both are -1 for a file that cannot be reached."""

    size: int
    mtime_ns: int


def file_version(path: str) -> FileVersion:
    try:
        if is_url(path):
            remote: Any = location(path)
            return _version(remote.fs.info(remote.path))
        status = os.stat(path)
    except OSError:  # Reading it will give the reason.
        return FileVersion(-1, -1)
    return FileVersion(status.st_size, status.st_mtime_ns)


def files_below(url: str) -> Iterator[tuple[str, FileVersion]]:
    """Each file's path below the URL, from one listing."""
    folder: Any = location(url)
    above = folder.path.rstrip("/") + "/"
    for path, facts in folder.fs.find(folder.path, detail=True).items():
        if path.startswith(above) and not path.endswith("/"):
            yield path.removeprefix(above), _version(facts)


def time_and_tag(seconds: int, tag: int) -> int:
    """A time that is known only to the second gets a checksum of the content for its nanoseconds."""
    return seconds * 10**9 + tag % 10**9


def tag_of(mtime_ns: int) -> int:
    return mtime_ns % 10**9


def _version(facts: Mapping[str, Any]) -> FileVersion:
    time = next((facts[field] for field in _TIME_FIELDS if facts.get(field)), 0)
    seconds = time.timestamp() if isinstance(time, datetime) else time if isinstance(time, int | float) else 0
    tag = zlib.crc32(str(facts.get("ETag") or facts.get("etag") or time).encode())
    return FileVersion(facts.get("size") or 0, time_and_tag(int(seconds), tag))
