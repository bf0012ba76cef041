"""Finds the stored image that an annotation means."""

import re
from collections import defaultdict
from collections.abc import Iterable

from regionfeat.data.annotations.questions import Naming
from regionfeat.data.errors import RegionfeatError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
)

_NUMBERED_STEM = re.compile(r"(?:.*\D)?(\d{12})")


class ImageFinder:
    """Looks among the ids that start with `prefix`. `cure` is offered for an ambiguous reference."""

    def __init__(
        self, image_ids: Iterable[str], prefix: str = "", cure: str = "Pass --images with the start of the ids meant"
    ) -> None:
        self._cure = cure
        self._ids = {image_id for image_id in image_ids if image_id.startswith(prefix)}
        if not self._ids:
            raise RegionfeatError(f"the store has no image{f' whose id starts with {prefix}' if prefix else 's'}")
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[tuple[Naming, int], list[str]] = defaultdict(list)
        for image_id in sorted(self._ids):
            self._by_stem[image_stem(image_id)].append(image_id)
            if number := published_number(image_id):
                self._by_number[number].append(image_id)

    def find(self, reference: str, naming: Naming) -> str | None:
        """By id, else path suffix, else stem, else the data set's own naming. None if the image is not there."""
        if reference in self._ids:
            return reference
        matches = []
        if naming not in ("coco", "abstract") or not reference.isdecimal():
            same_stem = self._by_stem.get(image_stem(reference), [])
            matches = [image_id for image_id in same_stem if image_id.endswith(f"/{reference.removeprefix('./')}")]
            # Such as the file's absolute path, or any path to an image that was imported under its stem.
            if within := [i for i in same_stem if reference.endswith(f"/{i}") or i == image_stem(reference)]:
                matches = matches or [max(within, key=len)]
            if not matches and "/" not in reference:  # A path names its folder, so a namesake elsewhere will not do.
                matches = self._by_stem.get(reference, same_stem)
        if not matches and reference.isdecimal():
            matches = self._by_number.get(("coco" if naming == "any" else naming, int(reference)), [])
        elif not matches and (number := published_number(reference)) and number[0] == "coco":
            matches = list(self._ids & {str(number[1])})  # imported under its COCO number
        if len(matches) > 1:
            raise RegionfeatError(f"image {reference} could be {' or '.join(matches[:3])}. {self._cure}")
        return matches[0] if matches else None


def published_number(image_id: str) -> tuple[Naming, int] | None:
    """Whose twelve-digit number the file name ends in, and the number."""
    match = _NUMBERED_STEM.fullmatch(stem := image_stem(image_id))
    return ("abstract" if stem.startswith("abstract") else "coco", int(match[1])) if match else None


def image_stem(path: str) -> str:
    """The file's name without its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name if name.lower().endswith(IMAGE_SUFFIXES) else name
