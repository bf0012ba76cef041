"""From the numbers in a file to corners, and whether those are pixels or shares of the image."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.records import BrokenRecordError
from regionfeat.data.errors import RegionfeatError

SHARES_BELOW = 2  # Shares overshoot 1 where a box overruns the image.
_LARGEST = 1e9


def number(text: str, name: str) -> float:
    """Written with a decimal point or a decimal comma."""
    if "," in text and re.fullmatch(r"[1-9],\d{3}", text):
        raise BrokenRecordError(f"{name} is {text}, which could be over 1000 or under 10; write it without a comma")
    try:
        if not abs(value := float(text.replace(",", "."))) < _LARGEST:
            raise ValueError
    except ValueError:
        raise BrokenRecordError(f"{name} is {reprlib.repr(text)}, not a number") from None
    return value


def image_size(width: str, height: str) -> tuple[int, int] | None:
    """Labelling tools write 0, or nothing, for a size that they did not know."""
    size = round(number(width or "0", "the width")), round(number(height or "0", "the height"))
    return size if min(size) > 0 else None


def around(x: float, y: float, width: float, height: float) -> list[float]:
    """The corners of the box with this centre."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def corners(boxes: Sequence[Any], image: object, sides: bool = False) -> NDArray[np.float32]:
    """With `sides`, each box is x, y, w, h. Visual Genome has a few whose sides are negative."""
    try:
        points = np.array(boxes, dtype=np.float64).reshape(len(boxes), 2, 2)
        if not (np.abs(points) < _LARGEST).all():
            raise ValueError
    except (OverflowError, TypeError, ValueError):
        raise RegionfeatError(f"a box of image {image} is not four numbers") from None
    return np.sort(points.cumsum(axis=1) if sides else points, axis=1).reshape(-1, 4).astype(np.float32)


def look_like_shares(boxes: NDArray[np.float32]) -> bool:
    """For one image. Whole numbers that small are only a speck in its corner."""
    return bool(boxes.max(initial=0) < SHARES_BELOW and (boxes % 1).any())


def with_scale(images: Iterable[AnnotatedImage], source: object, is_layout_certain: bool) -> list[AnnotatedImage]:
    """One file's images, marked if it is in shares. Files in shares give x, y as a centre as often as a corner."""
    images = list(images)
    largest = [image.boxes.max() for image in images if len(image.boxes)]
    if largest and max(largest) < SHARES_BELOW:
        if not is_layout_certain:
            raise RegionfeatError(
                f"{source} has boxes in shares of the image, from 0 to 1, whose x and y could be a corner or a centre; "
                "give them in pixels, or in a table with x1, y1, x2, y2 or with x_center, y_center, w, h"
            )
        return [image._replace(in_shares=True) for image in images]
    problem = f"{source} mixes boxes in pixels with boxes in shares of the image, from 0 to 1"
    return [image._replace(problem=problem) if look_like_shares(image.boxes) else image for image in images]
