"""Writing sealed LMDB files of checksummed records.

A shard never changes once it has its name, and the name ends in its size in bytes. LMDB notices neither a truncated
file nor a flipped bit, and since it maps the file, either can kill the process. So where each record lies is noted
when the shard is sealed, and records are then read with plain file reads, and checked.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lmdb
import xxhash

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import publish, temporary_path
from regionfeat.data.store.header import HEADER_KEY, NAME_TAG

_FIRST_MAP_SIZE = 1 << 24  # It doubles as needed, since a cluster may limit a job's address space.

# LMDB 0.9's layout on 64-bit machines, from its mdb.c.
_PAGE = struct.Struct("<10xHH2x")  # flags, and where the offsets of its nodes end
_META = struct.Struct("<128xQ8xQ")  # the root page, and the transaction
_META_SIZES = struct.Struct("<40xI76xQ")  # the size of a page, and the count of values
_NODE = struct.Struct("<IHH")  # the value's length or a branch's child, flags, and the key's length
_BRANCH_PAGE = _VALUE_ON_OWN_PAGES = 1


class Place(NamedTuple):
    """Where a record's bytes lie in its shard."""

    offset: int
    length: int


_WIDEST_PLACE = Place(10**14, 10**10)  # in digits


def checksum_of(record: bytes | bytearray) -> int:
    return xxhash.xxh3_64_intdigest(record)


@contextmanager
def writing_lmdb(folder: Path) -> Iterator[None]:
    """LMDB reports a full disk as a bare input/output error."""
    try:
        yield
    except lmdb.Error as error:
        raise RegionfeatError(f"cannot write to {folder} ({error}); is the disk full?") from error


def open_lmdb(path: Path, **options: Any) -> lmdb.Environment:
    """For one writer, in the file format that every LMDB reads."""
    return lmdb.open(str(path), map_size=_FIRST_MAP_SIZE, lock=False, lib_version=0, **options)


def put_all(
    environment: lmdb.Environment, pairs: Sequence[tuple[bytes, bytes | bytearray]], append: bool = False
) -> None:
    """Write keys and their values in one transaction."""
    while True:
        try:
            with environment.begin(write=True) as transaction:
                for key, value in pairs:
                    transaction.put(key, value, append=append)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])


class ShardWriter:
    """Writes one shard under a temporary name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._temporary = folder, temporary_path(folder)
        self._slots = 0
        with writing_lmdb(self._temporary.parent):
            self._environment = open_lmdb(self._temporary, subdir=False, sync=False)

    def add(self, record: bytes | bytearray) -> tuple[int, int]:
        """Return the record's slot and checksum. The slot is its key, since an id can be too long for one."""
        with writing_lmdb(self._temporary.parent):
            put_all(self._environment, [(self._slots.to_bytes(4, "big"), record)], append=True)
        self._slots += 1
        return self._slots - 1, checksum_of(record)

    def close(self, header: Callable[[list[Place], int], bytes]) -> tuple[str, list[Place]]:
        """Return the name that `seal` will give the shard, and each slot's place.

        `header` is given the places and a size to pad to. Adding a value moves others, so room is made for it first.
        """
        room = len(header([_WIDEST_PLACE] * self._slots, 0))
        with writing_lmdb(self._temporary.parent):
            put_all(self._environment, [(HEADER_KEY, bytes(room))], append=True)
        page_size = self._environment.stat()["psize"]
        self._environment.close()
        with self._temporary.open("r+b") as file:
            metas = (_META.unpack(os.pread(file.fileno(), _META.size, page * page_size)) for page in (0, 1))
            root, _ = max(metas, key=lambda meta: meta[1])
            *places, header_place = _places(file, root, page_size)
            file.seek(header_place.offset)
            file.write(header(places, room))
        return f"{self._temporary.stem}{NAME_TAG}{self._temporary.stat().st_size}.lmdb", places

    def seal(self, name: str) -> None:
        publish(self._temporary, self._folder / name)

    def discard(self) -> None:
        """Free the space of a shard that was not sealed."""
        self._environment.close()
        self._temporary.unlink(missing_ok=True)


def value_count(shard: Path) -> int:
    """As LMDB has it. Values are only ever added, so the larger of its two counts is the later."""
    with shard.open("rb") as file:
        page_size, first = _META_SIZES.unpack(file.read(_META_SIZES.size))
        _, second = _META_SIZES.unpack(os.pread(file.fileno(), _META_SIZES.size, page_size).ljust(_META_SIZES.size))
    return int(max(first, second))


def _places(file: BinaryIO, number: int, page_size: int) -> Iterator[Place]:
    """Those of the values under one page of LMDB's tree, in the order of their keys."""
    page = os.pread(file.fileno(), page_size, number * page_size)
    page_flags, end = _PAGE.unpack_from(page)
    for (node,) in struct.iter_unpack("<H", page[_PAGE.size : end]):
        length_or_child, flags, key_length = _NODE.unpack_from(page, node)
        value = node + _NODE.size + key_length
        if page_flags & _BRANCH_PAGE:
            yield from _places(file, length_or_child, page_size)
        elif flags & _VALUE_ON_OWN_PAGES:
            yield Place(int.from_bytes(page[value : value + 8], "little") * page_size + _PAGE.size, length_or_child)
        else:
            yield Place(number * page_size + value, length_or_child)
