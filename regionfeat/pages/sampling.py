"""Which examples a page shows. Imports little, so that `--help` can show the default."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.errors import RegionfeatError, SettingError

SAMPLE = 12
MOST_CAPTIONS = 100  # on the page of `caption`

Item = TypeVar("Item")


@dataclass(frozen=True)
class PageSettings:
    """The arguments of `write_page`, checked."""

    sample: int
    seed: int
    ids: Sequence[str]
    label: str | None
    photos: Path | None

    def __post_init__(self) -> None:
        if self.sample < 1:
            raise SettingError(f"the sample must be at least 1, not {self.sample}")
        if self.ids and self.label is not None:
            raise SettingError("--id and --label each choose the images; give one of them")
        if self.photos and not self.photos.exists():
            raise RegionfeatError(
                f"{self.photos} does not exist; --photos takes the folder or archive that holds the images"
            )

    def draw(self, items: Sequence[Item], count: int) -> list[Item]:
        """A seeded sample of at most `count`, in their own order."""
        return [
            items[place] for place in sorted(random.Random(self.seed).sample(range(len(items)), min(count, len(items))))
        ]


def choose_images(image_ids: Sequence[str], settings: PageSettings, holder: object) -> tuple[list[str], str]:
    total = f"{len(image_ids):,}"
    if settings.ids:
        named = named_images(image_ids, settings.ids, holder)
        return named, f"{len(named):,} of {total} images, chosen by id."
    chosen = settings.draw(image_ids, settings.sample)
    if len(chosen) == len(image_ids):
        return chosen, "Every image is shown." if chosen else "It holds no images."
    return chosen, f"A random sample of {len(chosen):,} of {total} images (seed {settings.seed})."


def named_images(image_ids: Sequence[str], references: Sequence[str], holder: object) -> list[str]:
    """Found as an annotation's image is."""
    finder, found = ImageFinder(image_ids), []
    for reference in references:
        try:
            image_id = finder.find(reference, "any")
        except RegionfeatError as error:
            raise RegionfeatError(f"several images of {holder} go by {reference}; give --id the whole id") from error
        if image_id is None:
            raise RegionfeatError(f"{holder} has no image {reference}; give --id one such as {image_ids[0]}")
        found.append(image_id)
    return list(dict.fromkeys(found))
