"""Lays a scene graph out: related objects near each other, a predicate on each arrow, and no label on another."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.pages.drawing.room import nearest_room
from regionfeat.pages.drawing.shapes import Rectangle, shortened, text_width
from regionfeat.pages.scene import Scene

WIDTH = 460

_MOST_RELATIONS = 20
_OBJECT_SIZE, _PREDICATE_SIZE = 13, 11.5
_OBJECT_HEIGHT, _PREDICATE_HEIGHT = 24, 16

Points = NDArray[np.float64]


class Node(NamedTuple):
    number: int
    attribute: int | None  # the one that is written before its name
    place: Rectangle


class Arrow(NamedTuple):
    nodes: tuple[int, int, int]
    path: str
    tip: str
    place: Rectangle  # of the predicate


class SceneDrawing(NamedTuple):
    width: float
    top: float
    height: float
    nodes: list[Node]
    arrows: list[Arrow]
    loose: list[int]  # objects that are in none of the drawn relations
    undrawn: int  # relations


def draw_scene(scene: Scene) -> SceneDrawing:
    relations = [relation for relation in scene.relations if relation[0] != relation[2]][:_MOST_RELATIONS]
    related = sorted({node for subject, _, target in relations for node in (subject, target)})
    loose, undrawn = [node for node in scene.objects if node not in related], len(scene.relations) - len(relations)
    if not relations:
        return SceneDrawing(WIDTH, 0, 0, [], [], loose, undrawn)

    ends = np.searchsorted(related, [(subject, target) for subject, _, target in relations])
    height = min(60 + 12 * len(related) + 11 * len(relations), 520)
    wishes = _spread(ends, len(related)) * (WIDTH - 110, height) + (55, _OBJECT_HEIGHT)
    taken: list[Rectangle] = []

    def settle(centre: Points, across: float, down: float, margin: float) -> Rectangle:
        wish = Rectangle(centre[0] - across / 2, centre[1] - down / 2, across, down)
        taken.append(nearest_room(wish, taken, WIDTH, height, margin))
        return taken[-1]

    nodes = {}
    for number, wish in zip(related, wishes, strict=True):
        attribute = next(iter(scene.attributes[number]), None)
        text = " ".join(shortened(scene.names[node]) for node in (attribute, number) if node is not None)
        place = settle(wish, text_width(text, _OBJECT_SIZE) + 16, _OBJECT_HEIGHT, margin=26)
        nodes[number] = Node(number, attribute, place)
    arrows = []
    for subject, predicate, target in relations:
        start, end = nodes[subject].place, nodes[target].place
        width = text_width(shortened(scene.names[predicate]), _PREDICATE_SIZE) + 6
        place = settle(np.add(start.centre, end.centre) / 2, width, _PREDICATE_HEIGHT, margin=6)
        arrows.append(Arrow((subject, predicate, target), *_curve(start, place, end), place))
    top, bottom = min(place.y for place in taken) - 10, max(place.y + place.height for place in taken) + 10
    return SceneDrawing(WIDTH, top, bottom - top, list(nodes.values()), arrows, loose, undrawn)


def _spread(ends: NDArray[np.intp], count: int) -> Points:
    """Points in the unit square whose distances follow the graph's, by stress majorisation (Gansner et al. 2004)."""
    hops = np.where(np.eye(count), 0, np.inf)
    hops[ends[:, 0], ends[:, 1]] = hops[ends[:, 1], ends[:, 0]] = 1
    for via in range(count):
        hops = np.minimum(hops, hops[:, via, None] + hops[via])
    hops = np.minimum(hops, hops[np.isfinite(hops)].max() + 0.5) ** 0.7  # so that dense clusters get their share
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    solver = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    tries = np.random.default_rng(0).normal(size=(8, count, 2))  # several, since one may end tangled
    for _ in range(60):
        offsets = tries[:, :, None] - tries[:, None]
        distances = np.linalg.norm(offsets, axis=3).clip(min=1e-9)
        tries = solver @ (offsets * (weights * hops / distances)[..., None]).sum(axis=2)
    points = tries[(weights * (distances - hops) ** 2).sum(axis=(1, 2)).argmin()]
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T  # the longer way across
    return (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=0.5)


def _curve(start: Rectangle, label: Rectangle, end: Rectangle) -> tuple[str, str]:
    """A parabola through the label, from edge to edge, and the corners of its arrowhead."""
    first, last = (_edge_towards(box, np.array(label.centre)) for box in (start, end))
    control = 2 * np.array(label.centre) - (first + last) / 2
    back = (control - last) / max(float(np.linalg.norm(control - last)), 1e-9)
    side = np.array([-back[1], back[0]])
    a, b, c, left, right = (
        f"{x:.1f},{y:.1f}" for x, y in (first, control, last, last + 7 * back + 3 * side, last + 7 * back - 3 * side)
    )
    return f"M{a} Q{b} {c}", f"{c} {left} {right}"


def _edge_towards(box: Rectangle, point: Points) -> Points:
    offset = point - box.centre
    return box.centre + offset / (np.abs(offset) / (box.width / 2 + 1, box.height / 2 + 1)).max()
