"""Finds the stored image that an annotation means."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from regionfeat.data.annotations.records import NUMBERINGS
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Naming

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
)
AMBIGUITY_CURE = "Pass --images with the start of the ids meant"

_NUMBERED_STEM = re.compile(r"(?:.*\D)?(\d{12})")
_LONGEST_NUMBER = 100  # digits


class Reference(NamedTuple):
    """How annotations name an image. `coco_id` is that of a Visual Genome photo that is COCO's too."""

    name: str
    naming: Naming
    coco_id: int | None = None


class ImageFinder:
    """Looks among the ids that start with `prefix`. `cure` is offered for an ambiguous reference.

    `numbered` says whose each bare number among them is, or None if nothing says. `files` are the ids' image files.
    """

    def __init__(
        self,
        image_ids: Iterable[str],
        prefix: str = "",
        cure: str = AMBIGUITY_CURE,
        numbered: Mapping[str, Naming | None] = {},
        files: Mapping[str, str] = {},
    ) -> None:
        self._cure, self._numbered, self._files = cure, numbered, files
        self._ids = {image_id for image_id in image_ids if image_id.startswith(prefix)}
        if not self._ids:
            raise RegionfeatError(f"the store has no image{f' whose id starts with {prefix}' if prefix else 's'}")
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[tuple[Naming, int], list[str]] = defaultdict(list)
        for image_id in sorted(self._ids):
            self._by_stem[image_stem(image_id)].append(image_id)
            if number := published_number(image_id):
                self._by_number[number].append(image_id)
        self._folders_holding = cache(_folders_holding)

    def find_all(self, references: Iterable[Reference], may_be_cocos: bool = False) -> dict[str, str | None]:
        """Each name's image, or None. Refuses what only the names together show to be uncertain.

        `may_be_cocos` is for Visual Genome's questions, which are as often asked of COCO's features as of its own.
        """
        distinct, found = list(dict.fromkeys(references)), {}
        for name, naming, coco_id in distinct:
            image_id = self.find(name, naming)
            if image_id is None and naming == "visual-genome" and coco_id:
                image_id = self.find(str(coco_id), "coco")
            found[name] = None if image_id and self._is_another_file(name, image_id) else image_id
        self._require_known_numbers(distinct, found, may_be_cocos)
        _require_distinct_photos(found)
        return found

    def find(self, reference: str, naming: Naming) -> str | None:
        """By id, else path suffix, else stem, else the data set's own naming. None if the image is not there."""
        if reference in self._ids and self._may_be(reference, naming):
            return reference
        matches = []
        if naming not in ("coco", "abstract") or not reference.isdecimal():
            same_stem = [i for i in self._by_stem.get(image_stem(reference), []) if self._may_be(i, naming)]
            matches = [image_id for image_id in same_stem if image_id.endswith(f"/{reference.removeprefix('./')}")]
            # Such as the file's absolute path, or any path to an image that was imported under its stem.
            if within := [i for i in same_stem if reference.endswith(f"/{i}") or i == image_stem(reference)]:
                matches = matches or [max(within, key=len)]
            if not matches and "/" not in reference:  # A path names its folder, so a namesake elsewhere will not do.
                matches = [i for i in self._by_stem.get(reference, same_stem) if self._may_be(i, naming)]
        if not matches and reference.isdecimal() and len(reference) <= _LONGEST_NUMBER:
            matches = self._by_number.get(("coco" if naming == "any" else naming, int(reference)), [])
        elif not matches and (number := published_number(reference)) and number[0] == "coco":
            matches = [i for i in self._ids & {str(number[1])} if self._may_be(i, "coco")]  # imported by its number
        if len(matches) > 1:
            raise RegionfeatError(f"image {reference} could be {' or '.join(matches[:3])}. {self._cure}")
        return matches[0] if matches else None

    def _may_be(self, image_id: str, naming: Naming) -> bool:
        """False for a number that is known to be another data set's."""
        return naming in ("any", "file-names") or self._numbered.get(image_id) in (None, naming)

    def _is_another_file(self, reference: str, image_id: str) -> bool:
        """Whether a path that only ends like the id leads, from near the image's own file, to another picture."""
        file, folder = self._files.get(image_id), reference.rpartition("/")[0]
        if not (file and folder and reference.endswith(f"/{image_id}")) or f"/{file}".endswith(f"/{reference}"):
            return False
        namesakes = (os.path.join(start, reference) for start in self._folders_holding(os.path.dirname(file), folder))
        other = next(filter(os.path.isfile, namesakes), None)
        return other is not None and os.path.isfile(file) and not filecmp.cmp(other, file)

    def _require_known_numbers(
        self, references: list[Reference], found: Mapping[str, str | None], may_be_cocos: bool
    ) -> None:
        """Numbers of no stated owner are taken for the annotations' own, unless they could as well be another's."""
        unknown = {image_id for image_id, owner in self._numbered.items() if owner is None and image_id in self._ids}
        numbered = [reference for reference in references if reference.naming in NUMBERINGS]
        shared = unknown.intersection(found[reference.name] for reference in numbered)
        has_two_numbers = any(naming == "visual-genome" and coco_id for _, naming, coco_id in numbered)
        # Of one data set, most of one side is in the other. Two data sets share a few numbers by chance.
        by_chance = 2 * len(shared) < min(len(unknown), len(numbered))
        if shared and (may_be_cocos or has_two_numbers or by_chance):
            raise RegionfeatError(
                f"the store's ids are bare numbers, such as {min(shared)}, and nothing says whether they are COCO's or "
                "Visual Genome's, which give one number to different photos. "
                "Say which with `--numbers coco` or `--numbers visual-genome`, to `prepare` or to `import`"
            )


def _folders_holding(start: str, folder: str) -> list[Path]:
    """Those at or above `start` from which the path `folder` leads somewhere."""
    return [parent for parent in (Path(start), *Path(start).parents) if os.path.isdir(parent / folder)]


def _require_distinct_photos(found: Mapping[str, str | None]) -> None:
    """Refuse two paths, such as cats/1.jpg and dogs/1.jpg, that have both been taken for one image."""
    longest: dict[tuple[str, str], str] = {}
    for name in sorted(found, key=len, reverse=True):
        if image_id := found[name]:
            other = longest.setdefault((image_id, image_stem(name)), name)
            if other is not name and not _may_be_one_file(PurePosixPath(name), PurePosixPath(other)):
                raise RegionfeatError(
                    f"{other} and {name} are two files, and the image {image_id} could be either. Extract them with "
                    "a --root that keeps their folders in their ids, or write one photo's path in one way"
                )


def _may_be_one_file(first: PurePosixPath, second: PurePosixPath) -> bool:
    suffixes = {path.suffix.lower() for path in (first, second)}.intersection(IMAGE_SUFFIXES)
    folders = ([part for part in reversed(path.parent.parts) if part not in ("/", "..")] for path in (first, second))
    return len(suffixes) < 2 and all(ours == theirs for ours, theirs in zip(*folders, strict=False))


def published_number(image_id: str) -> tuple[Naming, int] | None:
    """Whose twelve-digit number the file name ends in, and the number."""
    match = _NUMBERED_STEM.fullmatch(stem := image_stem(image_id))
    return ("abstract" if stem.startswith("abstract") else "coco", int(match[1])) if match else None


def image_stem(path: str) -> str:
    """The file's name without its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name if name.lower().endswith(IMAGE_SUFFIXES) else name
