"""Annotated photos as the loop takes them: matched to files, split, and with numbers for words."""

import logging
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage, find_image_ids
from regionfeat.data.annotations.image_ids import image_stem
from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import progress
from regionfeat.extract.detectors.base import resized_shape
from regionfeat.extract.hardware import share_of_cores
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.given_boxes import require_inside
from regionfeat.extract.images.sources import find_local_images
from regionfeat.train.detector.vocabulary import Vocabulary, cleaned
from regionfeat.train.engine.holdout import shuffled_by_name

MOST_ATTRIBUTES = 16
NO_LABEL = -1

_ASPECT_TOLERANCE = 0.03

_log = logging.getLogger(__name__)


class Photo(NamedTuple):
    path: str
    annotations: AnnotatedImage


class Example(NamedTuple):
    """One photo's boxes of known classes."""

    name: str
    path: str
    size: tuple[int, int] | None  # the width and height that the boxes were drawn on, if known; 1 by 1 for shares
    boxes: NDArray[np.float32]  # (N, 4), not yet clipped
    classes: NDArray[np.int32]  # (N,)
    attributes: NDArray[np.int32]  # (N, 16), padded with NO_LABEL
    crowd: NDArray[np.bool_]  # (N,)


def find_photos(inputs: Paths, annotated: list[AnnotatedImage]) -> list[Photo]:
    """Those of the annotated images that have a file."""
    paths = {image.id: image.path for image in find_local_images(as_paths(inputs))}
    where = ", ".join(map(str, as_paths(inputs)))
    if not paths:
        raise RegionfeatError(f"there are no images in {where}")
    photos, absent = [], []
    image_ids = find_image_ids(annotated, paths, "Give a folder that holds only one")
    for image, image_id in zip(annotated, image_ids, strict=True):
        if not image_id:
            absent.append(image.reference)
        elif image.naming == "file-names" and os.path.isabs(image.reference):  # The folder may move before a resume.
            photos.append(Photo(paths[image_id], image._replace(reference=image_id)))
        else:
            photos.append(Photo(paths[image_id], image))
    if not photos:
        raise RegionfeatError(
            f"none of the annotated images, such as {annotated[0].reference}, is in {where}; are they theirs?"
        )
    if absent:
        _log.warning("%s annotated images, such as %r, are not in %s", f"{len(absent):,}", absent[0], where)
    return sorted(photos, key=lambda photo: photo.annotations.reference)


def unusable(photos: list[Photo], size: int) -> dict[str, str]:
    """The reason against each photo that has one. Decoding all of them now spares a failure days into training."""

    def check(photo: Photo) -> None:
        if photo.annotations.problem:
            raise UnreadableImageError(photo.annotations.problem)
        height, width = decode_image(photo.path).shape[:2]
        resized_shape(height, width, size)
        drawn = photo.annotations.size
        if drawn and abs(drawn[0] * height - drawn[1] * width) > _ASPECT_TOLERANCE * drawn[1] * width:
            raise UnreadableImageError(f"it is {width}x{height}, but its boxes were drawn on {drawn[0]}x{drawn[1]}")
        if not drawn and not photo.annotations.in_shares:
            require_inside(photo.annotations.boxes, width, height)

    reasons = {}
    for photo, outcome in progress(look_ahead(check, photos, share_of_cores(1)), "images checked", len(photos)):
        try:
            outcome.result()
        except UnreadableImageError as error:
            reasons[photo.annotations.reference] = str(error)
            _log.warning("Leaving out %s: %s", photo.path, error)
    return reasons


def split(photos: list[Photo], share: float, seed: int) -> tuple[list[Photo], list[Photo]]:
    """Those to train on and those held out, by their names and the seed alone."""
    shuffled = shuffled_by_name(photos, lambda photo: image_stem(photo.annotations.reference), seed)
    held = min(max(round(share * len(photos)), 1), len(photos) - 1) if share else 0
    return shuffled[held:], shuffled[:held]


def encode(photos: list[Photo], vocabulary: Vocabulary) -> list[Example]:
    """Boxes of other classes and boxes with no area are dropped, and then photos with nothing left."""
    examples = []
    for path, image in photos:
        words = cleaned(image)
        proper = np.isfinite(image.boxes).all(axis=1) & (image.boxes[:, 2:] > image.boxes[:, :2]).all(axis=1)
        rows = [row for row, (name, _) in enumerate(words) if proper[row] and name in vocabulary.object_ids]
        crowd = np.isin(rows, list(image.crowd))
        if not crowd.all():
            classes = np.array([vocabulary.object_ids[words[row][0]] for row in rows], np.int32)
            attributes = np.array([_padded(words[row][1], vocabulary.attribute_ids) for row in rows], np.int32)
            size = (1, 1) if image.in_shares else image.size
            examples.append(Example(image.reference, path, size, image.boxes[rows], classes, attributes, crowd))
    return examples


def _padded(words: list[str], ids: Mapping[str, int]) -> list[int]:
    known = list(dict.fromkeys(ids[word] for word in words if word in ids))
    return (known + [NO_LABEL] * MOST_ATTRIBUTES)[:MOST_ATTRIBUTES]
