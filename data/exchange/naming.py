"""Image ids as other formats want them. Nothing is ever allowed to collide."""

import re
from collections.abc import Sequence

from regionfeat.data.annotations.image_ids import image_stem, published_number
from regionfeat.data.errors import RegionfeatError

_LONGEST_STEM = 200  # bytes, which leaves room in a file name and in an LMDB key


class UnfitIdError(RegionfeatError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. Pass --renumber to number the images from 0, or use --format parquet")


def trailing_numbers(image_ids: Sequence[str]) -> list[str]:
    """The number that ends each file's name, without leading zeros."""
    names = []
    for image_id in image_ids:
        if not (digits := re.search(r"[0-9]+\Z", image_stem(image_id))):
            raise UnfitIdError(f"this format's ids are integers, and {image_id} does not end in a number")
        names.append(digits[0].lstrip("0") or "0")
    return _distinct(names, image_ids)


def stems(image_ids: Sequence[str]) -> list[str]:
    """Each file's name without folders or extension."""
    names = list(map(image_stem, image_ids))
    for name, image_id in zip(names, image_ids, strict=True):
        if not re.fullmatch(r'[^.\s"][^\x00-\x1f]*(?<!\s)', name) or len(name.encode()) > _LONGEST_STEM:
            raise UnfitIdError(f"this format names an image by its file's stem, and that of {image_id!r} will not do")
    return _distinct(names, image_ids)


def numbers_or_stems(image_ids: Sequence[str]) -> list[str]:
    """For readers that ask for a COCO photo by its number, and for any other by its name."""
    pairs = zip(stems(image_ids), map(published_number, image_ids), strict=True)
    return _distinct([str(number[1]) if number and number[0] == "coco" else stem for stem, number in pairs], image_ids)


def _distinct(names: list[str], image_ids: Sequence[str]) -> list[str]:
    owners: dict[str, str] = {}
    for name, image_id in zip(names, image_ids, strict=True):
        if (owner := owners.setdefault(name.casefold(), image_id)) != image_id:  # Some file systems ignore case.
            raise UnfitIdError(f"{owner} and {image_id} would both be {name} in this format")
    return names
