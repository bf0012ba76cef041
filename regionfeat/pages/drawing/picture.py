"""A photo with its regions' boxes and labels, and the shade that shows attention."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from regionfeat.data.regions import Regions
from regionfeat.graphs.scene import region_scores
from regionfeat.pages.drawing.labels import leader, place_labels
from regionfeat.pages.drawing.shapes import Rectangle, shortened
from regionfeat.pages.names import Name, best_first, graph_floor, region_names
from regionfeat.pages.photos import Photo, data_uri

_SIDE = 480  # the photo's longer side, so that labels are one size on every photo
_MOST_BOXES = 20
_MOST_LABELS = 12
_MOST_ATTENDED = 3
_NOTABLE_SHARE = 0.2  # of the largest weight
_SHADE_SCALE = 1 / 4
_DEEPEST_SHADE = 0.62


class Box(NamedTuple):
    row: int
    name: Name
    outline: Rectangle
    label: str
    label_place: Rectangle
    leader: str | None
    prominent: bool  # otherwise it shows only on request
    labelled: bool


class Picture(NamedTuple):
    photo: Photo
    width: float
    height: float
    boxes: list[Box]  # by row
    attention: Mapping[int, float]  # by row, heaviest first
    shade: str | None

    @property
    def stacked(self) -> list[Box]:
        """The smallest last, so that the pointer can reach each."""
        return sorted(self.boxes, key=lambda box: -box.outline.width * box.outline.height)

    @property
    def extent(self) -> tuple[float, float]:
        """Of the photo and its labels, for which a thin photo has too little room."""
        places = [Rectangle(0, 0, self.width, self.height), *(box.label_place for box in self.boxes)]
        return max(place.x + place.width for place in places), max(place.y + place.height for place in places)


def draw_picture(
    photo: Photo,
    regions: Regions | None,
    attention: Mapping[int, float],
    together: Iterable[set[int]] = (),
    matched: Sequence[int] = (),
) -> Picture:
    """The prominent boxes are the `matched`, else the most attended, else the most confident.

    `together` has the sets of rows that can be lit at once.
    """
    width, height, _ = _drawn_size(photo)
    if regions is None:
        return Picture(photo, width, height, [], {}, None)
    outlines, names, ranked = box_outlines(photo, regions), region_names(regions), list(attention)
    notable = [row for row in ranked[:_MOST_ATTENDED] if attention[row] >= _NOTABLE_SHARE * attention[ranked[0]]]
    prominent = labelled = [row for row in best_first(regions) if row in matched] or notable
    if not prominent:
        prominent, labelled = _confident(regions)
    labelled = labelled[:_MOST_LABELS]

    labels = [" ".join(map(shortened, [*name.attributes[:1], name.noun])) for name in names]
    for row, weight in attention.items():
        labels[row] += f" \N{MIDDLE DOT} attention {weight:.0%}"
    places = place_labels(labels, outlines, labelled, together, width, height)
    boxes = [
        Box(row, names[row], outline, labels[row], place, leader(place, outline), row in prominent, row in labelled)
        for row, (outline, place) in enumerate(zip(outlines, places, strict=True))
    ]
    return Picture(photo, width, height, boxes, attention, shade(photo, outlines, attention) if attention else None)


def box_outlines(photo: Photo, regions: Regions) -> list[Rectangle]:
    width, height, scale = _drawn_size(photo)
    corners = (np.nan_to_num(regions.boxes.astype(float)) * scale).clip(0, (width, height, width, height)).tolist()
    return [Rectangle(x1, y1, max(x2 - x1, 1.0), max(y2 - y1, 1.0)) for x1, y1, x2, y2 in corners]


def shade(photo: Photo, outlines: Sequence[Rectangle], attention: Mapping[int, float]) -> str:
    """Black, and clearest where the weights of the boxes that cover a point add up to the most."""
    width, height, _ = _drawn_size(photo)
    light = np.zeros((int(height * _SHADE_SCALE) + 1, int(width * _SHADE_SCALE) + 1))
    for row, weight in attention.items():
        x, y, across, down = (round(value * _SHADE_SCALE) for value in outlines[row])
        light[y : y + max(down, 1), x : x + max(across, 1)] += weight
    opacity = Image.fromarray((255 * _DEEPEST_SHADE * (1 - light / (light.max() or 1))).astype(np.uint8))
    return data_uri(Image.merge("LA", [Image.new("L", opacity.size), opacity.filter(ImageFilter.BoxBlur(1))]), "png")


def _drawn_size(photo: Photo) -> tuple[float, float, float]:
    """The width, the height and the scale."""
    scale = _SIDE / max(photo.width, photo.height, 1)
    return max(photo.width * scale, 1.0), max(photo.height * scale, 1.0), scale


def _confident(regions: Regions) -> tuple[list[int], list[int]]:
    """The rows to draw and those to label, best first. One that repeats an object of the graph needs no label."""
    rows = best_first(regions)[:_MOST_BOXES]
    if not regions.scene_graph:
        return rows, rows
    scores, floor = region_scores(regions), graph_floor(regions)
    nodes = {thing.row for thing in regions.scene_graph.objects}
    return [row for row in rows if scores[row] >= floor], [row for row in rows if row in nodes]
