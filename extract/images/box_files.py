"""Which boxes the user has given for which image. Loads no torch."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from regionfeat.data.annotations.boxes.annotated import find_image_ids
from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.folders import kind_name
from regionfeat.data.store.numbering import numbered_ids
from regionfeat.data.store.reader import Store
from regionfeat.extract.images.given_boxes import GivenBoxes

_CURE = "Extract one folder at a time"

_log = logging.getLogger(__name__)


def find_boxes(paths: Sequence[Path], images: Mapping[str, str]) -> dict[str, GivenBoxes]:
    """By image id, from annotation files or stores. `images` holds each id's file. Those with none are left out."""
    found: dict[str, GivenBoxes] = {}
    stores = [path for path in paths if kind_name(path)]

    def add(image_id: str, given: GivenBoxes) -> None:
        if found.setdefault(image_id, given) is not given:
            raise RegionfeatError(f"--boxes gives two sets of boxes for {image_id}; keep one")

    for store in map(Store, stores):
        if store.gaps:
            raise RegionfeatError(f"{store.path} is not finished, so it lacks some images' boxes; finish it first")
        finder, numbered = ImageFinder(images, cure=_CURE, files=images), numbered_ids(store)
        image_ids = finder.find_all(Reference(name, numbered.get(name) or "any") for name in store)
        for reference, image_id in image_ids.items():
            if image_id and len(regions := store[reference]):
                if regions.size_is_guessed and regions.width == regions.height == 1:
                    raise RegionfeatError(f"{store.path} has boxes from 0 to 1; import it again with --photos")
                size = (regions.width, regions.height) if store.manifest.weights else None  # An import may guess.
                add(image_id, GivenBoxes(regions.boxes.copy(), size))
    files = [path for path in paths if path not in stores]
    absent = []
    annotated = read_annotated_images(files) if files else []
    for image, image_id in zip(annotated, find_image_ids(annotated, images, _CURE), strict=True):
        if not image_id:
            absent.append(image.reference)
        elif len(image.boxes) or image.problem:
            add(image_id, GivenBoxes(image.boxes, image.size, image.in_shares, image.problem))
    if not found:
        raise RegionfeatError(
            f"{', '.join(map(os.fspath, paths))} has boxes for none of the images, such as {next(iter(images))}"
        )
    if absent:
        _log.warning("Boxes are also given for %s images that are not here, such as %r", len(absent), absent[0][:80])
    return found


def require_same_boxes(given: dict[str, GivenBoxes], stored_ids: Sequence[str], store: Store) -> None:
    for image_id in stored_ids:
        regions = store[image_id]
        size = regions.width, regions.height
        if not np.array_equal(regions.boxes, given[image_id].in_pixels(*size).clip(0, size * 2)):
            raise RegionfeatError(
                f"{store.path} holds {image_id} with other boxes than these. Use another --out, or --overwrite"
            )
