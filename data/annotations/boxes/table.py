"""A table with a box in each row."""

import re
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.boxes import table_columns as columns
from regionfeat.data.annotations.boxes.annotated import AnnotatedImage, broken_image
from regionfeat.data.annotations.boxes.coordinates import around, corners, image_size, number, with_scale
from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.annotations.records import BrokenRecordError
from regionfeat.data.annotations.scene_graphs import clean_name
from regionfeat.data.annotations.tables.cells import cell_text, image_reference, structured
from regionfeat.data.annotations.tables.columns import Row
from regionfeat.data.annotations.tables.rows import read_rows
from regionfeat.data.errors import RegionfeatError

_TRUE = ("1", "1.0", "true")
_THOUSANDS_POINT = re.compile(r"(?<!\S)[1-9]\.\d{3}(?!\d)")


class _Drawn:
    """One image's rows, kept small: Open Images has 14 million."""

    __slots__ = ("boxes", "crowd", "names", "problem", "sizes")

    def __init__(self) -> None:
        self.boxes, self.names = array("d"), list[str]()
        self.crowd: tuple[int, ...] = ()
        self.sizes: tuple[tuple[int, int], ...] = ()  # the first two that differ
        self.problem: str | None = None


class _Table:
    def __init__(self, path: Path) -> None:
        self._path, self._images = path, defaultdict[str, _Drawn](_Drawn)
        self._is_layout_certain = True
        self._sizes_are_sides = True  # until a row shows that its width and height are not its box's
        self._has_decimal_comma = False

    def add(self, row: Row) -> None:
        """A broken row spoils its own image. One that casts doubt on the layout, or names no image, spoils all."""
        image = None
        try:
            if row.problem:
                if (named := cell_text(row.cells.get("image"))).lower().endswith(IMAGE_SUFFIXES):
                    image = self._images[image_reference(named)]
                raise BrokenRecordError(row.problem)
            image = self._images[image_reference(row.cells["image"])]
            self._add_box(image, _with_box_spelled_out(row.cells))
        except RegionfeatError as error:
            problem = f"{self._path}, {row.place}: {error}"
            if image is None or not isinstance(error, BrokenRecordError):
                raise RegionfeatError(problem) from None
            image.problem = image.problem or problem

    def finish(self) -> list[AnnotatedImage]:
        images = (self._annotated(name, self._images.pop(name)) for name in list(self._images))
        return with_scale(images, self._path, self._is_layout_certain)

    def _add_box(self, image: _Drawn, cells: dict[str, Any]) -> None:
        if "x3" in cells:
            raise RegionfeatError("a column x3 makes these the points of a polygon; give the box around it")
        fields = columns.box_fields(cells)
        texts = [cell_text(cells[field]) for field in fields]
        if not any(texts):  # how an image with no objects is listed
            return
        box, written = list(map(number, texts, fields)), " ".join(texts)
        self._has_decimal_comma |= "," in written
        if self._has_decimal_comma and (grouped := _THOUSANDS_POINT.search(written)):
            raise RegionfeatError(f"among decimal commas, {grouped[0]} could be over 1000; write it without a point")
        if fields == columns.CENTRE:
            box = around(*box)
        elif fields != columns.CORNERS:
            box[2:] = box[0] + box[2], box[1] + box[3]
        if box[2] < box[0] or box[3] < box[1]:
            raise RegionfeatError("the box ends before it starts; columns that hold sides must be x, y, w and h")
        self._is_layout_certain &= fields != columns.POINT_AND_SIDES
        if (size := self._size(cells, fields, box)) and size not in image.sizes:
            image.sizes = (*image.sizes[:1], size)
        if cell_text(cells.get("crowd")).lower() in _TRUE:
            image.crowd += (len(image.names),)
        image.names.append(clean_name(cell_text(cells.get("label"))))
        image.boxes.extend(box)

    def _size(self, cells: dict[str, Any], fields: tuple[str, ...], box: list[float]) -> tuple[int, int] | None:
        """Beside corners, a plain width and height are the image's in most tables and the box's in some."""
        if "image_width" in cells and "image_height" in cells:
            self._sizes_are_sides = False
            return image_size(cell_text(cells["image_width"]), cell_text(cells["image_height"]))
        if fields != columns.CORNERS or "w" not in cells or "h" not in cells:
            return None
        size = image_size(cell_text(cells["w"]), cell_text(cells["h"]))
        if size and max(abs(size[0] - (box[2] - box[0])), abs(size[1] - (box[3] - box[1]))) > 1:
            self._sizes_are_sides = False
        return size

    def _annotated(self, name: str, image: _Drawn) -> AnnotatedImage:
        sizes = () if self._sizes_are_sides else image.sizes
        if image.problem:
            return broken_image(name, "any", image.problem)
        if len(sizes) > 1:
            both = " and ".join(f"{width}x{height}" for width, height in sizes)
            return broken_image(name, "any", f"{self._path} gives {name} two sizes, {both}")
        boxes = corners([image.boxes[start : start + 4] for start in range(0, len(image.boxes), 4)], name)
        size, attributes = sizes[0] if sizes else None, ((),) * len(boxes)
        return AnnotatedImage(name, "any", size, boxes, tuple(image.names), attributes, crowd=image.crowd)


def read_table(path: Path) -> list[AnnotatedImage]:
    table = _Table(path)
    for row in read_rows(path, columns.layout):
        table.add(row)
    return table.finish()


def _with_box_spelled_out(cells: dict[str, Any]) -> dict[str, Any]:
    """A box in one cell is read only if the column's name, or the cell's own keys, give its layout."""
    if columns.box_fields(cells):
        return cells
    box = structured(cells.get("xyxy", cells.get("box")))
    if not (box if isinstance(box, dict | list) else cell_text(box)):
        return cells | dict.fromkeys(columns.CORNERS)
    if "xyxy" in cells:
        if not isinstance(box, list) or len(box) != 4:
            raise BrokenRecordError("xyxy is not a list of four numbers")
        return cells | dict(zip(columns.CORNERS, box, strict=True))
    if isinstance(box, dict) and (fields := columns.box_fields(keys := columns.find_fields(tuple(box)))):
        size = {"image_width": cells["w"], "image_height": cells["h"]} if "w" in cells and "h" in cells else {}
        return size | cells | {field: box[keys[field]] for field in fields}
    raise RegionfeatError(
        "a box as a bare list could be two corners, or a corner or a centre and its sides; "
        f"give a box a row, in the columns {columns.NEEDED}"
    )
