"""An image file to upright 8-bit RGB pixels."""

import os

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from regionfeat.data.errors import UnreadableImageError

# Named, because Pillow would otherwise hand a PostScript file to Ghostscript, which runs it.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")


def decode_image(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """Return the file's first frame as a viewer shows it: (height, width, 3)."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(_to_rgb(image))
    except UnidentifiedImageError as error:
        reason = "the file is empty" if os.path.getsize(path) == 0 else "not an image in a supported format"
        raise UnreadableImageError(reason) from error
    except Exception as error:  # Pillow's decoders report damage with many exception types.
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        if image.mode.startswith("I;16"):
            white = 65535.0
        else:  # 32-bit files do not state their range.
            white = next((usual for usual in (1.0, 255.0, 65535.0) if peak <= usual), peak)
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
