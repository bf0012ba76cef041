"""Image sizes that files lack, and boxes that they give as shares of the image."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import Regions

_LARGEST_SHARE = 1.5  # Some detectors overshoot the edge, and none puts every region within two pixels.


def are_shares(boxes: NDArray[Any]) -> bool:
    return bool(0 < boxes.max() <= _LARGEST_SHARE)


def extent(boxes: NDArray[Any]) -> tuple[int, int]:
    """What stands in for a size that is not known: 1 by 1 for shares."""
    if are_shares(boxes):
        return 1, 1
    width, height = np.ceil(boxes[:, 2:].max(axis=0)).clip(min=1)
    return int(width), int(height)


def in_pixels(regions: Regions) -> Regions:
    """With boxes that were shares scaled to the image's size."""
    if not are_shares(regions.boxes):
        return regions
    if (regions.boxes[:, 2:] < regions.boxes[:, :2]).any():
        raise ValueError("its boxes are shares of the image, but not its corners x1, y1, x2, y2")
    return dataclasses.replace(regions, boxes=regions.boxes * _sides(regions, 2))


def corners_and_sides(regions: Regions) -> NDArray[Any]:
    """(N, 6): x1, y1, x2, y2, width and height, as shares of the image."""
    return np.hstack([regions.boxes, regions.boxes[:, 2:] - regions.boxes[:, :2]]) / _sides(regions, 3)


def _sides(regions: Regions, times: int) -> NDArray[np.float32]:
    return np.array([regions.width, regions.height] * times, np.float32)
