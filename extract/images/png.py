"""A PNG whose colour profile or notes unpack to more than Pillow allows."""

_SIGNATURE_BYTES = 8
_FRAME_BYTES = 12  # a chunk's length, kind and checksum
_PACKED = (b"iCCP", b"zTXt", b"iTXt")


def without_packed_metadata(content: bytes) -> bytes:
    kept, start = [content[:_SIGNATURE_BYTES]], _SIGNATURE_BYTES
    while start < len(content):
        end = start + _FRAME_BYTES + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] not in _PACKED:
            kept.append(content[start:end])
        start = end
    return b"".join(kept)
