"""The forms in which Python code may hand over an image, and taking our own copy of one."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.images.decoding import Decodable, as_unreadable, upright_pixels

ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[np.uint8]

_UNNAMED = "image"


def own_copy(image: ImageLike) -> Decodable:
    """It stays the same when the caller closes the file or fills the array again. `image` is left as it was."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray):
        return _copy_of_pixels(image)
    if isinstance(image, Image.Image):
        with as_unreadable():
            return _copy_of_picture(image)
    if hasattr(image, "read"):
        with as_unreadable():
            return _content(image)
    raise UnreadableImageError(
        f"a {type(image).__name__} is not an image; "
        "give a path, a file's bytes, an open file, a PIL image, or RGB uint8 (H, W, 3) in numpy"
    )


def image_path(image: ImageLike) -> str:
    """For ids and messages. One that came from no file is "image"."""
    path = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", getattr(image, "name", None))
    return os.fspath(path) if path and isinstance(path, str | os.PathLike) else _UNNAMED


def is_one_image(given: object) -> bool:
    """Rather than several. A path, bytes, a file and an array can all be iterated too."""
    is_whole = isinstance(given, str | bytes | bytearray | memoryview) or hasattr(given, "read")
    return is_whole or not isinstance(given, Iterable) or getattr(given, "ndim", 4) < 4


@contextmanager
def naming(image: ImageLike) -> Iterator[None]:
    """An error says which image it is about."""
    try:
        yield
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{image_path(image)}: {error}") from error


def _copy_of_pixels(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A float's range and a fourth channel's meaning could only be guessed."""
    if array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3 and array.size:
        return np.array(array, order="C")
    cure = ""
    if array.dtype != np.uint8:
        cure = "; scale it from 0 to 255, then use astype(numpy.uint8)"
    elif array.ndim == 3 and array.shape[0] == 3 and array.shape[2] > 4:
        cure = "; put its channels last with transpose(1, 2, 0)"
    elif array.ndim == 2 or array.shape[2:] == (4,):
        cure = "; pass grey or RGBA as PIL.Image.fromarray(array)"
    raise UnreadableImageError(f"an array must be RGB uint8 (H, W, 3), and this is {array.dtype} {array.shape}{cure}")


def _copy_of_picture(image: Image.Image) -> Decodable:
    # Left to itself, Pillow scrambles a rotated TIFF, and refuses a JPEG that lacks only its end marker.
    if isinstance(image, ImageFile.ImageFile) and image.format in ("JPEG", "TIFF") and image.fp:
        is_as_opened = image.tile and not image.decoderconfig and image.tell() == 0
        if is_as_opened:
            return _content(image.fp)
    if not (image.width and image.height):
        raise ValueError("it has no pixels")
    if isinstance(image, ImageFile.ImageFile) and image.tile and not image.fp:
        raise ValueError("its file was closed before it was loaded")
    return upright_pixels(image.copy())


def _content(file: IO[bytes]) -> bytes:
    """All of it, as Pillow would read it. Only a stream cannot be put back where it was."""
    if isinstance(file, io.TextIOBase):
        raise ValueError('the file is open as text; open it with "rb"')
    if not (hasattr(file, "seekable") and file.seekable()):
        return bytes(file.read())
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content
