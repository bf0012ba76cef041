"""Sealed LMDB files of checksummed records.

A shard never changes once it has its name, and the name ends in its size in bytes. LMDB itself notices neither a
truncated file (reading one kills the process) nor a flipped bit, so every read checks the size and the checksum.
"""

import os
import threading
from collections import OrderedDict
from pathlib import Path

import lmdb
import xxhash

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.files import publish, temporary_path

_LARGEST_SHARD = 1 << 37  # address space only: the file grows as it is written
_MOST_OPEN_SHARDS = 128  # each takes a file descriptor, and macOS allows 256


def _key(slot: int) -> bytes:
    """Records are keyed by number, since an image id can be longer than LMDB's longest key."""
    return slot.to_bytes(4, "big")


class ShardWriter:
    """Writes one shard under a temporary name."""

    def __init__(self, folder: Path) -> None:
        self._temporary = temporary_path(folder)
        self._slots = 0
        self._environment = lmdb.open(
            str(self._temporary), subdir=False, lock=False, map_size=_LARGEST_SHARD, sync=False, lib_version=0
        )

    def add(self, record: bytes) -> tuple[int, int]:
        """Return the record's slot and checksum."""
        slot, self._slots = self._slots, self._slots + 1
        try:
            with self._environment.begin(write=True) as transaction:
                transaction.put(_key(slot), record, append=True)
        except lmdb.Error as error:
            raise RegionfeatError(f"cannot write to {self._temporary.parent} ({error}); is the disk full?") from error
        return slot, xxhash.xxh3_64_intdigest(record)

    def close(self) -> str:
        """Return the name that `seal` will give the shard."""
        self._environment.close()
        return f"{self._temporary.stem}-{self._temporary.stat().st_size}.lmdb"

    def seal(self, name: str) -> None:
        publish(self._temporary, self._temporary.with_name(name))


def is_whole(path: Path) -> bool:
    """Whether the shard exists and has the size that it was sealed with."""
    return path.exists() and path.stat().st_size == _sealed_size(path.name)


def read_record(path: str, slot: int, checksum: int) -> bytearray:
    """A private copy of one record."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise DamagedError(f"shard {path} is missing; run `regionfeat extract` again to redo its images") from None
    if status.st_size != _sealed_size(path):
        raise DamagedError(f"shard {path} is truncated; run `regionfeat extract` again to redo its images")
    try:
        with _lock, _environment(path, status).begin(buffers=True) as transaction:
            record = bytearray(transaction.get(_key(slot), b""))
    except lmdb.Error as error:
        raise DamagedError(f"shard {path} cannot be read ({error})") from error
    if xxhash.xxh3_64_intdigest(record) != checksum:
        raise DamagedError(f"shard {path} is damaged: a record fails its checksum. Delete it, and extract again")
    return record


def _sealed_size(path: str) -> int:
    return int(path.rpartition("-")[2].removesuffix(".lmdb"))


# LMDB refuses to open a file twice in one process, so all stores share these handles. A forked child keeps using them.
_open_shards: OrderedDict[tuple[int, int], lmdb.Environment] = OrderedDict()
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _environment(path: str, status: os.stat_result) -> lmdb.Environment:
    inode = (status.st_dev, status.st_ino)
    if inode not in _open_shards:
        if len(_open_shards) >= _MOST_OPEN_SHARDS:
            _open_shards.popitem(last=False)[1].close()
        _open_shards[inode] = lmdb.open(path, subdir=False, readonly=True, lock=False)
    _open_shards.move_to_end(inode)
    return _open_shards[inode]
