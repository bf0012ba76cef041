"""Which examples a page shows. Imports little, so that `--help` can show the default."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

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
    photos: Path | None

    def __post_init__(self) -> None:
        if self.sample < 1:
            raise SettingError(f"the sample must be at least 1, not {self.sample}")
        if self.photos and not self.photos.is_dir():
            raise RegionfeatError(f"{self.photos} is not a folder; --photos takes the one that holds the images")

    def draw(self, items: Sequence[Item], count: int) -> list[Item]:
        """A seeded sample of at most `count`, in their own order."""
        return [
            items[place] for place in sorted(random.Random(self.seed).sample(range(len(items)), min(count, len(items))))
        ]
