"""Telling a JPEG that lacks only its end marker from one that lacks some of its picture."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from PIL import Image

START, _END, _SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # the markers that a length follows
_COEFFICIENTS = 64
# With each of the restart markers, after one of which a decoder that has lost its place reads on.
_NOISE = b"".join(bytes([*range(254, 0, -1), 0xFF, restart]) for restart in range(0xD0, 0xD8))


def load_if_whole(content: bytes, load: Callable[[BinaryIO], Image.Image]) -> Image.Image | None:
    """The decoder makes up what is missing from whatever comes next, so a whole picture is one that noise leaves be."""
    content = content.rstrip(b"\xff")  # half of the marker
    with suppress(OSError, IndexError, ValueError):
        image = load(io.BytesIO(content + _END))
        has_every_scan = _finished_coefficients(content) >= _COEFFICIENTS * len(image.getbands())
        if has_every_scan and image.tobytes() == load(io.BytesIO(content + _NOISE + _END)).tobytes():
            return image
    return None


def _finished_coefficients(content: bytes) -> int:
    """Over all channels, those whose last bit is in some scan. A progressive file may be cut between two scans."""
    count = at = 0
    while marker := _SEGMENT.search(content, at):
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if marker[0] == _SCAN:
            channels, (first, last, bits) = content[marker.end() + 2], content[at - 3 : at]
            if bits & 0x0F == 0:
                count += channels * (last - first + 1)
    return count
