"""Records from buckets, kept on this machine's disk: a file for each, named by its checksum.

So nothing here is ever stale, and a file that is damaged or half written is merely fetched again.
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from regionfeat.data.io.environment import cache_folder, number_from

_SIZE_VARIABLE, _GIGABYTES = "REGIONFEAT_CACHE_GB", 20  # which holds all of COCO at 36 regions in float16
_KEPT_SHARE = 0.9  # on making room, so that the files are seldom listed
_SPARE_BYTES = 1 << 30  # left free on the disk
_BLOCK = 4096

_log = logging.getLogger(__name__)


class RecordCache:
    """Any number of threads and processes share it, and its one bound. The oldest records go first."""

    def __init__(self) -> None:
        self._folder, self._limit = cache_folder() / "records", int(number_from(_SIZE_VARIABLE, _GIGABYTES) * 1e9)
        self._prefix, self._has_failed = f"{self._folder}/", False

    def takes(self, length: int) -> bool:
        """Whether records of so many bytes would be kept."""
        return _on_disk(length) <= self._limit * _KEPT_SHARE and not self._has_failed

    def holds(self, checksum: int) -> bool:
        return os.path.exists(self._file(checksum))

    def get(self, length: int, checksum: int) -> bytearray | None:
        try:
            descriptor = os.open(self._file(checksum), os.O_RDONLY)
            try:
                os.readv(descriptor, (record := bytearray(length),))
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return record if xxhash.xxh3_64_intdigest(record) == checksum else None

    def add(self, record: bytearray, checksum: int) -> None:
        if not self.takes(len(record)):
            return
        path, size = Path(self._file(checksum)), _on_disk(len(record))
        try:
            with self._locked_count() as count:
                if shutil.disk_usage(self._folder).free < _SPARE_BYTES + size:
                    raise OSError("its disk is nearly full")
                counted = os.pread(count, 8, 0)
                used = int.from_bytes(counted)
                if not counted or used + size > self._limit:
                    used = self._shrink(int(self._limit * _KEPT_SHARE) - size)
                os.pwrite(count, (used + size).to_bytes(8), 0)  # first, so that a kill can only make it too high
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(record)
        except OSError as error:
            if not self._has_failed:
                _log.warning("No more records are cached in %s (%s), so reading will be slower", self._folder, error)
            self._has_failed = True

    def _file(self, checksum: int) -> str:
        return f"{self._prefix}{checksum >> 56:02x}/{checksum:016x}"

    @contextmanager
    def _locked_count(self) -> Iterator[int]:
        """The file that holds how many bytes are used."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._folder / "used", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if the process has forked meanwhile.
            os.close(descriptor)

    def _shrink(self, most: int) -> int:
        """Delete the oldest records until `most` bytes are left, and return how many are."""
        statuses = ((path.stat(), str(path)) for path in self._folder.glob("??/*"))
        files = sorted((status.st_mtime_ns, _on_disk(status.st_size), path) for status, path in statuses)
        used = sum(size for _, size, _ in files)
        for _, size, path in files:
            if used <= most:
                break
            os.unlink(path)
            used -= size
        return used


def _on_disk(length: int) -> int:
    return -(-length // _BLOCK) * _BLOCK
