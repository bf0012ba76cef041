"""Places the labels on a photo, so that two which can be seen at once never cover each other."""

from collections.abc import Iterable, Sequence

from regionfeat.pages.drawing.room import nearest_room
from regionfeat.pages.drawing.shapes import Rectangle, text_width

_SIZE, _HEIGHT = 13, 18
_GAP = 1
_SMALL_AREA = 3000  # of a box that a label would hide


def place_labels(
    labels: Sequence[str],
    outlines: Sequence[Rectangle],
    standing: Sequence[int],
    together: Iterable[set[int]],
    width: float,
    height: float,
) -> list[Rectangle]:
    """By row. The `standing` rows' labels always show. The rest show when lit, alone or in a set of `together`."""
    rivals = [set(standing) for _ in labels]
    for rows in together:
        for row in rows:
            rivals[row] |= rows
    small = {row: _grown(box, -2 * _GAP) for row, box in enumerate(outlines) if box.width * box.height < _SMALL_AREA}
    places: dict[int, Rectangle] = {}
    for row in dict.fromkeys([*standing, *range(len(labels))]):
        taken = [places[other] for other in rivals[row] if other in places]
        taken += [small[other] for other in rivals[row] | {row} if other in small]
        places[row] = _place(text_width(labels[row], _SIZE) + 8, outlines[row], taken, width, height)
    return [places[row] for row in range(len(labels))]


def leader(place: Rectangle, outline: Rectangle) -> str | None:
    """The path from a label to its box's corner, if the label found no room on the box's edge."""
    beside = place.x < outline.x + outline.width and outline.x < place.x + place.width
    if beside and place.y in _tops(outline):
        return None
    return f"M{place.centre[0]:.1f},{place.centre[1]:.1f} L{outline.x:.1f},{outline.y:.1f}"


def _place(across: float, outline: Rectangle, taken: Sequence[Rectangle], width: float, height: float) -> Rectangle:
    lefts = [max(min(x, width - across), 0.0) for x in (outline.x, outline.x + outline.width - across)]
    tops = [y for y in _tops(outline) if 0 <= y <= height - _HEIGHT]
    for y in tops:
        for x in lefts:
            place = Rectangle(x, y, across, _HEIGHT)
            if not any(map(_grown(place, _GAP).overlaps, taken)):
                return place
    return nearest_room(Rectangle(lefts[0], outline.y, across, _HEIGHT), taken, width, height, _GAP)


def _tops(outline: Rectangle) -> tuple[float, ...]:
    """Over and under the box's top edge, then its bottom edge."""
    bottom = outline.y + outline.height
    return outline.y - _HEIGHT, outline.y, bottom - _HEIGHT, bottom


def _grown(box: Rectangle, by: float) -> Rectangle:
    return Rectangle(box.x - by, box.y - by, box.width + 2 * by, box.height + 2 * by)
