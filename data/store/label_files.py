"""A shard's postings, in a file of which a search reads a block or two. `docs/formats.md` describes it."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import read_range, replacing
from regionfeat.data.store.postings import POSTING, Postings

_MARK = b"regionfeat-terms"
_FRAME = struct.Struct("<16sQQ")  # the mark, and the length and checksum of the directory that follows
_FIRST_READ = 1 << 14  # which holds the directory of a thousand images
_BLOCK_POSTINGS = 2048
_CODEC = pa.Codec("zstd", 1)
_CURE = "run `regionfeat verify --repair` on the store"


class _Block(NamedTuple):
    first_term: int
    last_term: int
    postings: int
    offset: int  # from the end of the directory
    length: int
    checksum: int


class _Directory(msgspec.Struct):
    shard: str
    predicates: list[str]
    blocks: list[_Block]


def label_path(store: Path, shard: str) -> Path:
    return store / f"labels/{shard.removesuffix('.lmdb')}.terms"


def write_label_file(store: Path, shard: str, postings: Postings) -> None:
    blocks, contents, offset = [], [], 0
    for start in range(0, len(postings.rows), _BLOCK_POSTINGS):
        rows = postings.rows[start : start + _BLOCK_POSTINGS]
        # Every posting's first byte, then every second: most of these planes are nearly constant.
        content = _CODEC.compress(rows.view(np.uint8).reshape(len(rows), -1).T.tobytes(), asbytes=True)
        first, last = rows["term"][[0, -1]].tolist()
        blocks.append(_Block(first, last, len(rows), offset, len(content), xxh3_64_intdigest(content)))
        contents.append(content)
        offset += len(content)
    directory = msgspec.json.encode(_Directory(shard, postings.predicates, blocks))
    frame = _FRAME.pack(_MARK, len(directory), xxh3_64_intdigest(directory))
    save_label_file(store, shard, b"".join([frame, directory, *contents]))


def save_label_file(store: Path, shard: str, content: bytes) -> None:
    (path := label_path(store, shard)).parent.mkdir(exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


class LabelFile:
    """Reads as `Postings` does, and checks what it reads."""

    def __init__(self, store: Path, shard: str) -> None:
        self._path = label_path(store, shard)
        self._head = b""
        self._head = self._read(0, _FIRST_READ)
        mark, length, checksum = _FRAME.unpack_from(self._head.ljust(_FRAME.size))
        if mark != _MARK or length >= 1 << 28:
            raise DamagedError(self._path, "fails its checksum", _CURE)
        directory = msgspec.json.decode(self._checked(_FRAME.size, length, checksum), type=_Directory)
        if directory.shard != shard:
            raise DamagedError(self._path, "is that of another shard", _CURE)
        self.predicates, self._blocks, self._start = directory.predicates, directory.blocks, _FRAME.size + length

    def between(self, first: int, last: int) -> NDArray[Any]:
        blocks = [self._rows(block) for block in self._blocks if block.first_term <= last and first <= block.last_term]
        rows = np.concatenate([np.empty((0, POSTING.itemsize), np.uint8), *blocks]).ravel().view(POSTING)
        return Postings(self.predicates, rows).between(first, last).copy()  # or it would keep whole blocks in memory

    def checked_content(self) -> bytes:
        """All of the file, if all of it is intact."""
        self._head = self._path.read_bytes()
        if len(self._head) != self._start + sum(block.length for block in self._blocks):
            raise DamagedError(self._path, "is truncated, or has grown", _CURE)
        for block in self._blocks:
            self._checked(self._start + block.offset, block.length, block.checksum)
        return self._head

    def _rows(self, block: _Block) -> NDArray[np.uint8]:
        content = self._checked(self._start + block.offset, block.length, block.checksum)
        planes = _CODEC.decompress(content, block.postings * POSTING.itemsize, asbytes=True)
        return np.frombuffer(planes, np.uint8).reshape(POSTING.itemsize, -1).T

    def _checked(self, offset: int, length: int, checksum: int) -> bytes:
        if xxh3_64_intdigest(content := self._read(offset, offset + length)) != checksum:
            raise DamagedError(self._path, "fails its checksum", _CURE)
        return content

    def _read(self, start: int, end: int) -> bytes:
        if end <= len(self._head) or 0 < len(self._head) < _FIRST_READ:
            return self._head[start:end]
        try:
            return read_range(self._path, start, end)
        except FileNotFoundError:
            raise DamagedError(self._path, "is missing", _CURE) from None
