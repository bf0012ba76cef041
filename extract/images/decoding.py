"""An image file to upright 8-bit RGB pixels."""

import io
import os
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.images import jpeg, png

Decodable = Path | bytes | NDArray[np.uint8]  # a file, its bytes, or what they decode to

# Named, because Pillow would otherwise hand a PostScript file to Ghostscript, which runs it.
# A folder is searched for the suffixes in `data/annotations/image_ids.py`.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
MOST_PIXELS = 250_000_000
_TOO_LARGE = f"over the limit of {MOST_PIXELS // 10**6} megapixels"

# Pillow's own limit is lower than a phone's 200-megapixel photo, and can only be raised for the whole process.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
warnings.filterwarnings("ignore", rf"Image size .* exceeds limit of {MOST_PIXELS} ", Image.DecompressionBombWarning)


def decode_image(source: str | os.PathLike[str] | Decodable) -> NDArray[np.uint8]:
    """Return the first frame of a file, or of its bytes, as a viewer shows it: (height, width, 3)."""
    if isinstance(source, np.ndarray):
        return source
    with as_unreadable():
        if not isinstance(source, bytes) and not stat.S_ISREG(os.stat(source).st_mode):
            raise OSError("not a regular file")  # Reading a pipe would wait for ever.
        if (len(source) if isinstance(source, bytes) else os.path.getsize(source)) == 0:
            raise OSError("the file is empty")
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that is rotated.
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file, _whole(file) as image:
            return upright_pixels(image)


def upright_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """`image` itself is turned."""
    with suppress(SyntaxError, struct.error):  # Viewers pass over EXIF that they cannot read.
        ImageOps.exif_transpose(image, in_place=True)
    return np.array(_to_rgb(image))


@contextmanager
def as_unreadable() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a supported format") from error
    except Exception as error:  # Pillow's decoders report damage with many exception types.
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _whole(file: BinaryIO) -> Image.Image:
    """Pillow's own switch for these two faults holds for the whole process, and also passes half a picture."""
    try:
        return _load(file)
    except (OSError, ValueError) as error:
        file.seek(0)
        if "MAX_TEXT" in str(error):
            return _load(io.BytesIO(png.without_packed_metadata(file.read())))
        if "truncated" in str(error) and file.read(2) == jpeg.START:
            file.seek(0)
            if image := jpeg.load_if_whole(file.read(), _load):
                return image
        raise


def _load(file: BinaryIO) -> Image.Image:
    image = _open(file)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    image.load()
    return image


def _open(file: BinaryIO) -> Image.Image:
    """Reads the header alone."""
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        from pillow_heif import register_heif_opener

        register_heif_opener()
        return Image.open(file, formats=["HEIF"])


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        if image.mode.startswith("I;16"):
            white = 65535.0
        else:  # 32-bit files do not state their range.
            white = next((usual for usual in (1.0, 255.0, 65535.0) if peak <= usual), peak)
        if isinstance(clear := image.info.get("transparency"), int):
            values = np.where(values == clear, white, values)
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
