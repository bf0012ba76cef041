"""Telling JSON files apart without parsing them, since a data set's folder can hold gigabytes."""

import codecs
import os
import re
from pathlib import Path

_GLANCE_BYTES = 1 << 15


def glance(path: Path) -> bytes:
    """Both ends of a JSON file; nothing for any other file."""
    if path.suffix.lower() != ".json":
        return b""
    with path.open("rb") as file:
        start = file.read(_GLANCE_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _GLANCE_BYTES))
        return start + file.read()


def has_key(text: bytes, key: str) -> bool:
    return re.search(rf'"{key}"\s*:'.encode(), text) is not None


def is_failed_download(path: Path) -> bool:
    """Whether a file that is named as JSON is empty, or is something else, such as a server's error page."""
    start = glance(path).removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    return path.suffix.lower() == ".json" and start not in (b"{", b"[", b"\xff", b"\xfe")  # The last two begin UTF-16.
