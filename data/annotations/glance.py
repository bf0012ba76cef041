"""Telling JSON files apart without parsing them, since a data set's folder can hold gigabytes."""

import json
import os
import re
from pathlib import Path

_GLANCE_BYTES = 1 << 15


def glance(path: Path) -> bytes:
    """Both ends of a JSON file, in UTF-8; nothing for any other file."""
    if path.suffix.lower() != ".json":
        return b""
    with path.open("rb") as file:
        start = file.read(_GLANCE_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _GLANCE_BYTES))
        ends = start + file.read()
    return ends.decode(json.detect_encoding(ends), "replace").encode()


def has_key(text: bytes, key: str) -> bool:
    return re.search(rf'"{key}"\s*:'.encode(), text) is not None


def are_side_by_side(text: bytes, first: str, second: str) -> bool:
    """Whether one record, with no object within it, has both keys."""
    return any(has_key(record, first) and has_key(record, second) for record in re.findall(rb"\{[^{}]*\}", text))


def is_failed_download(path: Path) -> bool:
    """Whether a file that is named as JSON is empty, or is something else, such as a server's error page."""
    return path.suffix.lower() == ".json" and not glance(path).lstrip().startswith((b"{", b"["))
