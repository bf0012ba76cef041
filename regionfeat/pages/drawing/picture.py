"""A photo with its regions' boxes and labels, and the shade that shows attention."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from regionfeat.data.regions import Regions
from regionfeat.pages.drawing.shapes import Rectangle, shortened, text_width
from regionfeat.pages.photos import Photo, data_uri

_SIDE = 480  # the drawing's longer side, so that labels are one size on every photo
_LABEL_SIZE, _LABEL_HEIGHT = 13, 18
_MOST_BOXES = 20
_MOST_LABELS = 12
_MOST_ATTENDED = 3
_NOTABLE_SHARE = 0.2  # of the largest weight
_SHADE_SCALE = 1 / 4
_DEEPEST_SHADE = 0.62


class Box(NamedTuple):
    row: int
    name: str  # with the attributes that the scene graph gives it
    outline: Rectangle
    label: str
    label_place: Rectangle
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


def draw_picture(photo: Photo, regions: Regions | None, attention: Mapping[int, float]) -> Picture:
    """The prominent boxes are the most attended, or with no `attention` the scene graph's objects."""
    scale = _SIDE / max(photo.width, photo.height, 1)
    width, height = max(photo.width * scale, 1.0), max(photo.height * scale, 1.0)
    if regions is None:
        return Picture(photo, width, height, [], {}, None)
    corners = (np.nan_to_num(regions.boxes.astype(float)) * scale).clip(0, (width, height, width, height)).tolist()
    outlines = [Rectangle(x1, y1, max(x2 - x1, 1.0), max(y2 - y1, 1.0)) for x1, y1, x2, y2 in corners]
    names = [name or f"region {row}" for row, name in enumerate(regions.objects)]
    things = regions.scene_graph.objects if regions.scene_graph else ()
    for thing in things:
        names[thing.row] = " ".join([*thing.attributes, thing.name or names[thing.row]])
    ranked = list(attention)
    notable = [row for row in ranked[:_MOST_ATTENDED] if attention[row] >= _NOTABLE_SHARE * attention[ranked[0]]]
    confident = [thing.row for thing in things] if regions.scene_graph else list(range(len(regions)))
    prominent = notable or confident[:_MOST_BOXES]

    labels = [
        shortened(name) + (f" {attention[row]:.0%}" if row in attention else "") for row, name in enumerate(names)
    ]
    places = [_label_place(label, outline, width) for label, outline in zip(labels, outlines, strict=True)]
    labelled: list[int] = []
    for row in prominent:
        if len(labelled) < _MOST_LABELS and not any(places[row].overlaps(places[other]) for other in labelled):
            labelled.append(row)
    boxes = [
        Box(row, names[row], outlines[row], labels[row], places[row], row in prominent, row in labelled)
        for row in range(len(regions))
    ]
    shade = _shade(outlines, attention, width, height) if attention else None
    return Picture(photo, width, height, boxes, attention, shade)


def _label_place(label: str, outline: Rectangle, picture_width: float) -> Rectangle:
    width = text_width(label, _LABEL_SIZE) + 8
    top = outline.y - _LABEL_HEIGHT if outline.y >= _LABEL_HEIGHT else outline.y
    return Rectangle(max(min(outline.x, picture_width - width), 0.0), top, width, _LABEL_HEIGHT)


def _shade(outlines: Sequence[Rectangle], attention: Mapping[int, float], width: float, height: float) -> str:
    """Black, and clearest where the weights of the boxes that cover a point add up to the most."""
    light = np.zeros((int(height * _SHADE_SCALE) + 1, int(width * _SHADE_SCALE) + 1))
    for row, weight in attention.items():
        x, y, across, down = (round(value * _SHADE_SCALE) for value in outlines[row])
        light[y : y + max(down, 1), x : x + max(across, 1)] += weight
    opacity = Image.fromarray((255 * _DEEPEST_SHADE * (1 - light / (light.max() or 1))).astype(np.uint8))
    return data_uri(Image.merge("LA", [Image.new("L", opacity.size), opacity.filter(ImageFilter.BoxBlur(1))]), "png")
