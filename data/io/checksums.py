"""Files that carry the checksum of all their other bytes, in a field of their own metadata."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import replacing

_MARK, _DIGITS = b"regionfeat-xxh3:", 16
BLANK_CHECKSUM = _MARK.decode() + "0" * _DIGITS


def write_with_checksum(path: Path, content: bytes, more: Iterable[memoryview] = ()) -> None:
    """`content` holds `BLANK_CHECKSUM`, which is filled in. `more` follows it in the file."""
    start = _digits_start(content)
    hashed = _hashed(memoryview(content), start)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        for piece in more:
            file.write(piece)
            hashed.update(piece)
        file.seek(start)
        file.write(hashed.hexdigest().encode())


def read_checked(path: Path, required: bool = True, cure: str = "restore it from a copy") -> bytes:
    """Unless a checksum is `required`, a file that has none passes."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedError(path, "is missing", cure) from None
    start = _digits_start(content)
    stated = content[start : start + _DIGITS]
    if (required or start >= len(_MARK)) and stated != _hashed(memoryview(content), start).hexdigest().encode():
        raise DamagedError(path, "fails its checksum", cure)
    return content


def _digits_start(content: bytes) -> int:
    return content.rfind(_MARK) + len(_MARK)


def _hashed(content: memoryview, start: int) -> Any:
    import xxhash  # here, so that a head can be timed on a machine that has only torch

    hashed = xxhash.xxh3_64(content[:start])
    hashed.update(content[start + _DIGITS :])
    return hashed
