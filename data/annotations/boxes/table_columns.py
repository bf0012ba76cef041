"""Which columns of a table hold a box, and what their names say of its layout."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from regionfeat.data.annotations.tables.columns import IMAGE_NAMES, find_columns
from regionfeat.data.errors import RegionfeatError

CORNERS = ("x1", "y1", "x2", "y2")
CENTRE = ("x_center", "y_center", "w", "h")
CORNER_AND_SIDES = ("x1", "y1", "w", "h")
POINT_AND_SIDES = ("x", "y", "w", "h")  # In pixels the point is the top left corner.
NEEDED = "image with x1, y1, x2, y2, or with x, y, w, h, or with x_center, y_center, w, h"


def _of_box(*names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{name}" for prefix in ("bbox_", "box_", "") for name in names)


def _centre(axis: str) -> tuple[str, ...]:
    words = ("center", "centre", "c")
    return _of_box(*(f"{axis}_{word}" for word in words), *(f"{word}_{axis}" for word in words))


_USUAL_NAMES = {
    "image": IMAGE_NAMES,
    "x1": _of_box("x1", "x_min", "min_x", "left"),
    "y1": _of_box("y1", "y_min", "min_y", "top"),
    "x2": _of_box("x2", "x_max", "max_x", "right"),
    "y2": _of_box("y2", "y_max", "max_y", "bottom"),
    "x0": _of_box("x0"),
    "y0": _of_box("y0"),
    "x": _of_box("x"),
    "y": _of_box("y"),
    "x_center": _centre("x"),
    "y_center": _centre("y"),
    "w": _of_box("w", "width"),
    "h": _of_box("h", "height"),
    # A plain width is the image's only if another column has been taken for the box's.
    "image_width": ("image_width", "img_width", "image_w", "img_w", "width"),
    "image_height": ("image_height", "img_height", "image_h", "img_h", "height"),
    "x3": ("x3",),
    "xyxy": _of_box("xyxy"),
    "box": ("bbox", "box", "bndbox", "bounding_box", "bboxes", "boxes", "objects"),
    "label": (
        *("label", "class_name", "category_name", "name", "category", "class"),
        *("label_name", "class_id", "category_id"),
    ),
    "crowd": ("is_crowd", "is_group_of"),
}
_OTHER_MEANINGS = {"Roboflow's centre": ("detection_id",), "Label Studio's percentages": ("original_width",)}


def box_fields(fields: Collection[str]) -> tuple[str, ...]:
    """The four that give the box, or none."""
    layouts = (CORNERS, POINT_AND_SIDES, CORNER_AND_SIDES, CENTRE)
    return next((layout for layout in layouts if all(field in fields for field in layout)), ())


@lru_cache
def find_fields(headings: tuple[str, ...]) -> Mapping[str, str]:
    found = find_columns(headings, _USUAL_NAMES)
    if "x0" in found and "y0" in found and "x2" not in found:  # x1, y1 are then the far corner.
        far = {field: found[name] for field, name in (("x2", "x1"), ("y2", "y1")) if name in found}
        found |= {"x1": found["x0"], "y1": found["y0"], **far}
    return found


def layout(headings: tuple[str, ...]) -> Mapping[str, str]:
    found = find_fields(headings)
    if "image" in found and box_fields(found) == POINT_AND_SIDES:
        for meaning, heading in find_columns(headings, _OTHER_MEANINGS).items():
            raise RegionfeatError(
                f"beside a column {heading}, x and y may be {meaning}; give the boxes as x1, y1, x2, y2 in pixels"
            )
    return found if "image" in found and (box_fields(found) or "xyxy" in found or "box" in found) else {}
