"""Which images are kept out of training, to be scored on."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.io.files import digest

Image = TypeVar("Image")


def shuffled_by_name(images: Iterable[Image], name: Callable[[Image], str], seed: int) -> list[Image]:
    """A seeded order, in which an image's place depends on no other image, nor on the order of the files."""
    return sorted(images, key=lambda image: digest([seed, name(image)]))


def held_out_rows(total: int, count: int, seed: int) -> NDArray[np.int64]:
    """For a dataset, whose rows are fixed. A run finds its held-out images again from its seed alone."""
    return np.random.default_rng(seed).permutation(total)[:count]
