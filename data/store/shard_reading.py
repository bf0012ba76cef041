"""Reading checked records out of sealed shards, on a disk or in a bucket. A shard's name ends in its size in bytes."""

import itertools
import os
import resource
import weakref
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.locations import is_remote
from regionfeat.data.io.prefetch import in_threads
from regionfeat.data.io.remote import RemotePath
from regionfeat.data.manifests.folders import SHARD_FILES
from regionfeat.data.store.record_cache import RecordCache

_MOST_OPEN_SHARDS = min(256, abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 4 or 256)
_CURE = "run `regionfeat verify` on the store"
_MISSING, _RESIZED, _CORRUPT = "is missing", "is truncated, or has grown", "has a record that fails its checksum"

_SMALLEST_SPAN, _LARGEST_SPAN, _MOST_SPANS = 1 << 15, 1 << 23, 8

Record = tuple[str, int, int, int]  # a shard's name, an offset, a length and a checksum


def whole_shards(folder: Path, names: Iterable[str]) -> set[str]:
    """Those of the shards that exist and have the size that they were sealed with. A bucket is asked once."""
    sizes = shard_sizes(folder)
    return {name for name in names if sizes.get(name) == _sealed_size(name)}


def shard_sizes(folder: Path) -> dict[str, int]:
    pattern = SHARD_FILES.rpartition("/")[2]
    if is_remote(folder):
        return {name: size for name, size in folder.sizes().items() if fnmatchcase(name, pattern)}
    return {shard.name: shard.stat().st_size for shard in folder.glob(pattern) if shard.exists()}


def open_shards(folder: Path) -> "LocalShards | RemoteShards":
    return RemoteShards(folder) if is_remote(folder) else LocalShards(folder)


class _OpenShard:
    """Closes its file once neither the cache nor a reading thread holds it."""

    def __init__(self, folder: str, name: str) -> None:
        self.descriptor, self.sealed_size = os.open(os.path.join(folder, name), os.O_RDONLY), _sealed_size(name)
        weakref.finalize(self, os.close, self.descriptor)


_open = lru_cache(_MOST_OPEN_SHARDS)(_OpenShard)


class LocalShards:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    def read(self, name: str, offset: int, length: int, checksum: int) -> bytearray:
        """A private copy of one record."""
        record = bytearray(length)
        try:
            shard = _open(self._folder, name)
            status = os.fstat(shard.descriptor)
            if not status.st_nlink:  # deleted or replaced since it was opened
                _open.cache_clear()
                status = os.fstat((shard := _open(self._folder, name)).descriptor)
            os.preadv(shard.descriptor, (record,), offset)
        except FileNotFoundError:
            raise DamagedError(Path(self._folder, name), _MISSING, _CURE) from None
        except OSError as error:
            raise DamagedError(Path(self._folder, name), f"cannot be read ({error.strerror})", _CURE) from error
        if status.st_size != shard.sealed_size:
            raise DamagedError(Path(self._folder, name), _RESIZED, _CURE)
        if xxh3_64_intdigest(record) != checksum:
            raise DamagedError(Path(self._folder, name), _CORRUPT, _CURE)
        return record

    read_original = read

    def fetch(self, records: Iterable[Record]) -> None:
        """They are here already."""


class _Span(NamedTuple):
    shard: str
    start: int
    end: int
    content: bytes


class RemoteShards:
    """Asks for little more than a record, and for twice as much each time a read follows on from an earlier one."""

    def __init__(self, folder: RemotePath) -> None:
        self._folder, self._cache = folder, RecordCache()
        self._spans: Sequence[_Span] = ()  # latest first. It is replaced and never changed, so threads need no lock.
        self._whole: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteShards, (self._folder,)

    def read(self, name: str, offset: int, length: int, checksum: int) -> bytearray:
        if (record := self._cache.get(length, checksum)) is None:
            self._cache.add(record := self.read_original(name, offset, length, checksum), checksum)
        return record

    def read_original(self, name: str, offset: int, length: int, checksum: int) -> bytearray:
        """From the bucket, whatever the cache holds."""
        end, spans = offset + length, [span for span in self._spans if span.shard == name and span.start <= offset]
        span = next((span for span in spans if end <= span.end), None)
        if span is None:
            followed = max((len(span.content) for span in spans if offset < span.end + _SMALLEST_SPAN), default=0)
            span = self._download(name, offset, max(end, offset + min(2 * followed, _LARGEST_SPAN)))
        self._spans = others = [other for other in self._spans if other is not span]
        record = self._cut(span, offset, length, checksum)  # A damaged span is not kept, as its shard may be restored.
        self._spans = [span, *others][:_MOST_SPANS]
        return record

    def fetch(self, records: Iterable[Record]) -> None:
        """Bring records into the cache side by side, since one request at a time mostly waits."""
        wanted = sorted(record for record in records if not self._cache.holds(record[3]))
        if wanted and self._cache.takes(sum(length for _, _, length, _ in wanted)):
            neighbours = itertools.groupby(wanted, lambda record: (record[0], record[1] // _SMALLEST_SPAN))
            in_threads(self._fetch_together, [list(group) for _, group in neighbours])

    def _fetch_together(self, records: list[Record]) -> None:
        (name, start, _, _), (_, last, last_length, _) = records[0], records[-1]
        span = self._download(name, start, last + last_length)
        for _, offset, length, checksum in records:
            self._cache.add(self._cut(span, offset, length, checksum), checksum)

    def _download(self, name: str, start: int, end: int) -> _Span:
        """Widened at both ends, since LMDB fills a page from its end, and the next record may lie before this one."""
        path, size = self._folder / name, _sealed_size(name)
        start, end = start - start % _SMALLEST_SPAN, min(end + -end % _SMALLEST_SPAN, size)
        try:
            if name not in self._whole and path.stat().st_size != size:
                raise DamagedError(path, _RESIZED, _CURE)
            self._whole.add(name)
            return _Span(name, start, end, path.read_range(start, end))
        except FileNotFoundError:
            raise DamagedError(path, _MISSING, _CURE) from None

    def _cut(self, span: _Span, offset: int, length: int, checksum: int) -> bytearray:
        record = bytearray(memoryview(span.content)[offset - span.start :][:length])
        if xxh3_64_intdigest(record) != checksum:
            raise DamagedError(self._folder / span.shard, _CORRUPT, _CURE)
        return record


def _sealed_size(name: str) -> int:
    return int(name.rpartition("-")[2].removesuffix(".lmdb"))
