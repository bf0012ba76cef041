"""A scene graph from regions alone: confident objects, their confident attributes, and how their boxes lie."""

from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.regions import Regions, Relation, SceneGraph, SceneObject

ATTRIBUTE_CONFIDENCE = 0.2
MOST_RELATIONS = 20
MOST_PER_SUBJECT = 3

_SAME_THING_IOU = 0.7
_INSIDE_SHARE = 0.9
PREDICATES = ("in", "left of", "right of", "above", "below")


def geometric_scene_graph(regions: Regions, confidence: float) -> SceneGraph:
    return with_geometric_edges(regions, scene_objects(regions, confidence))


def scene_objects(regions: Regions, confidence: float) -> tuple[SceneObject, ...]:
    """The regions whose score reaches `confidence`. Rows are those of the features."""
    rows = np.flatnonzero(region_scores(regions) >= confidence)
    names, attributes, sureness = regions.objects, regions.attributes, regions.attribute_scores
    described = np.zeros(len(regions), bool) if sureness is None else sureness >= ATTRIBUTE_CONFIDENCE
    return tuple(SceneObject(row, names[row], (attributes[row],) if described[row] else ()) for row in rows.tolist())


def with_geometric_edges(regions: Regions, objects: tuple[SceneObject, ...]) -> SceneGraph:
    rows = [thing.row for thing in objects]
    boxes, scores = regions.boxes[rows].astype(np.float64), region_scores(regions)[rows].astype(np.float64)
    return SceneGraph("geometric", objects, _relations(boxes, scores, rows))


def region_scores(regions: Regions) -> NDArray[np.float32]:
    """Regions that have no scores are taken as certain."""
    return np.ones(len(regions), np.float32) if regions.scores is None else regions.scores


def _relations(boxes: NDArray[np.float64], scores: NDArray[np.float64], rows: list[int]) -> tuple[Relation, ...]:
    """One edge for a pair, from the smaller box to the larger, as people say "the cup is left of the laptop"."""
    lows, highs = np.ascontiguousarray(boxes.T).reshape(2, 2, len(boxes))  # (2, N): across, and down
    sides = np.maximum(highs - lows, 1e-6)
    areas, centres = sides[0] * sides[1], (lows + highs) / 2
    # Subjects run down the rows and objects along them. A negative extent is a gap.
    extents = np.minimum(highs[..., None], highs[:, None]) - np.maximum(lows[..., None], lows[:, None])  # (2, N, N)
    overlaps = np.maximum(extents[0], 0) * np.maximum(extents[1], 0)
    mean_sides = (sides[..., None] + sides[:, None]) / 2
    offsets = (centres[..., None] - centres[:, None]) / mean_sides  # 1 where the boxes just touch

    across, down = np.abs(offsets)
    predicates = np.where(across >= down, 1 + (offsets[0] > 0), 3 + (offsets[1] > 0))
    distances = np.maximum(across, down)
    clarity = np.minimum(distances, 1 / np.maximum(distances, 1))  # best for neighbours that touch
    inside = overlaps >= _INSIDE_SHARE * areas[:, None]
    predicates[inside] = 0
    clarity[inside] = ((areas[:, None] / areas) ** 0.25)[inside]  # a snug container says more than "in the room"

    order = np.argsort(np.argsort(areas, kind="stable"))
    distinct = overlaps < _SAME_THING_IOU * (areas[:, None] + areas - overlaps)
    strengths = scores[:, None] * scores * clarity * (distinct & (order[:, None] < order))

    targets = np.argsort(-strengths, axis=1, kind="stable")[:, :MOST_PER_SUBJECT]
    best = np.take_along_axis(strengths, targets, axis=1).tolist()
    edges = [
        (round(strength, 4), subject, target)
        for subject, own in enumerate(targets.tolist())
        for target, strength in zip(own, best[subject], strict=True)
        if strength >= 1e-4
    ]
    return tuple(
        Relation(rows[subject], PREDICATES[predicates[subject, target]], rows[target], score)
        for score, subject, target in sorted(edges, key=itemgetter(0), reverse=True)[:MOST_RELATIONS]
    )
