"""What a shard says of itself, so that it means something with no other file. `docs/formats.md` describes it."""

import errno
import json
import re
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import xxhash

from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import read_range
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.store.index import Entry, entries_table

HEADER_KEY = b"header"  # It sorts after every slot.
NAME_TAG = "-v2-"  # in the name of a shard that has a header, which tells a lost header from one that never was
THIS_SHARD = ""  # A shard's name ends in its size, which is not known until the header is in it.

_MARK = b"\x89regionfeat-head"  # No text, such as an id, can hold it.
_FRAME = struct.Struct("<16sQQ")  # the mark, and the length and checksum of the JSON that follows
_SEARCHED_AT_ONCE = 1 << 19
_CURE = "restore it from a copy, or `regionfeat merge` the store into a new one"


class Header(NamedTuple):
    journal: str  # the name of the journal file that was sealed with the shard. These sort by age.
    manifest: StoreManifest  # as it stood then
    entries: pa.Table


def record_facts(manifest: StoreManifest) -> tuple[object, ...]:
    """What decides the meaning of a record. It is the same for all the shards of a store."""
    return manifest.fingerprint, manifest.dtype, manifest.feature_width, manifest.labels


def encode_header(journal: str, manifest: StoreManifest, entries: Sequence[Entry], size: int = 0) -> bytes:
    """Padded with spaces to `size` bytes."""
    columns = dict(zip(Entry._fields, zip(*entries, strict=True), strict=True))
    fields = {"version": STORE.version, "journal": journal, "entries": columns, "manifest": manifest}
    text = json.dumps(fields, separators=(",", ":"), default=msgspec.to_builtins).encode().ljust(size - _FRAME.size)
    return _FRAME.pack(_MARK, len(text), xxhash.xxh3_64_intdigest(text)) + text


def has_header(shard: str) -> bool:
    """By its name. Those of format version 1 have none."""
    return NAME_TAG in shard


def read_header(shard: Path) -> Header:
    """With plain reads, and with no trust in LMDB's tree, so that any damage is an error and never a crash."""
    try:
        text = next(_checked_texts(shard), None)
    except FileNotFoundError:
        raise DamagedError(shard, "is missing", _CURE) from None
    except OSError as error:
        if error.errno != errno.EIO:  # A refusal or an outage says nothing of the shard.
            raise
        raise DamagedError(shard, f"cannot be read ({error.strerror})", _CURE) from error
    if text is None:
        raise DamagedError(shard, "has no intact header", _CURE)
    fields = json.loads(text)
    if fields["version"] > STORE.version:
        raise RegionfeatError(f"{shard} has format version {fields['version']}; upgrade regionfeat to open it")
    manifest, entries = msgspec.convert(fields["manifest"], StoreManifest), fields["entries"]
    for column in ("shard", "graph_shard"):
        entries[column] = [shard.name if name == THIS_SHARD else name for name in entries[column]]
    manifest = msgspec.structs.replace(manifest, labels=_shared(manifest.labels))
    return Header(fields["journal"], manifest, entries_table(entries))


@lru_cache(16)
def _shared(labels: LabelNames) -> LabelNames:
    """One copy for all of a store's shards, of which a repair may hold a hundred thousand."""
    return labels


def _checked_texts(shard: Path) -> Iterator[bytes]:
    """Searches from the end, since the header is the last value to be written."""
    size = shard.stat().st_size
    for end in range(size, 0, -_SEARCHED_AT_ONCE):
        start = max(0, end - _SEARCHED_AT_ONCE)
        block = read_range(shard, start, min(size, end + _FRAME.size - 1))  # with any frame that straddles its end
        for mark in re.finditer(_MARK, block[: len(_MARK) - _FRAME.size]):
            _, length, checksum = _FRAME.unpack_from(block, mark.start())
            first = mark.start() + _FRAME.size
            text = block[first : first + length]
            if len(text) < length <= size - start - first:
                text = read_range(shard, start + first, start + first + length)
            if xxhash.xxh3_64_intdigest(text) == checksum:
                yield text
