"""One node for each thing. A detector gives several boxes for it, under one name or near synonyms."""

import re

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import Regions, SceneObject
from regionfeat.data.store.compare import box_overlaps
from regionfeat.graphs.scene import region_scores

_SAME_NAME_IOU, _ANY_NAME_IOU = 0.5, 0.8
_NESTED_SHARE = 0.8
_NESTED_IOU = 0.3  # A far smaller box is another thing, such as a person in the background.


def merge_detections(regions: Regions, objects: tuple[SceneObject, ...]) -> tuple[SceneObject, ...]:
    """The best-scored detection stands for the others, and takes the attributes of those with its name."""
    rows, names = [thing.row for thing in objects], [thing.name for thing in objects]
    overlaps, same_name = (
        box_overlaps(regions.boxes[rows], regions.boxes[rows]),
        have_one_name(list(map(singular, names))),
    )
    is_nested = are_nested(regions.boxes[rows], overlaps) & (overlaps > _NESTED_IOU)
    is_one_thing = (overlaps > _ANY_NAME_IOU) | (same_name & ((overlaps > _SAME_NAME_IOU) | is_nested))
    is_free, kept = np.ones(len(rows), bool), []
    for best in (order := np.argsort(-region_scores(regions)[rows], kind="stable")).tolist():
        if is_free[best]:
            namesakes = order[(is_free & is_one_thing[best] & same_name[best])[order]].tolist()
            attributes = (attribute for one in (best, *namesakes) for attribute in objects[one].attributes)
            kept.append(objects[best]._replace(attributes=tuple(dict.fromkeys(attributes))))
            is_free &= ~is_one_thing[best]
    return tuple(sorted(kept))


def singular(name: str) -> str:
    """Near enough for "tree" and "trees" to be one name."""
    return re.sub(r"(?<=[cs]h)es$|s$", "", name)


def have_one_name(names: list[str]) -> NDArray[np.bool_]:
    """(N, N)."""
    return np.array(names)[:, None] == np.array(names)


def are_nested(boxes: NDArray[np.float32], overlaps: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Whether the smaller of two boxes is mostly within the other, (N, N), given their IoUs."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    shared = overlaps * (areas[:, None] + areas) / (1 + overlaps)
    return shared >= _NESTED_SHARE * np.minimum(areas[:, None], areas)
