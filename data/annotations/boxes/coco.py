"""COCO's instances, and detections in its results format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.boxes.coordinates import corners, with_scale
from regionfeat.data.annotations.records import plain_text
from regionfeat.data.annotations.scene_graphs import clean_name
from regionfeat.data.io.json_stream import json_items


def read_coco(path: Path) -> list[AnnotatedImage]:
    return with_scale(_images(path), path, is_layout_certain=False)


def _images(path: Path) -> Iterator[AnnotatedImage]:
    names: dict[object, str] = {}
    described: dict[str, tuple[str, tuple[int, int] | None]] = {}
    objects: dict[str, list[tuple[Any, object, object]]] = defaultdict(list)  # without outlines, most of the file
    for key, _, record in json_items(path):
        if key == "categories":
            names[record["id"]] = clean_name(record["name"])
        elif key == "images":
            number = plain_text(record["id"])
            size = (record["width"], record["height"]) if record.get("width") else None
            described[number] = record.get("file_name", number).replace("\\", "/"), size
        elif key in ("annotations", None):
            kept = record["bbox"], record.get("category_id"), record.get("iscrowd")
            objects[plain_text(record["image_id"])].append(kept)
    for number in dict.fromkeys([*described, *objects]):
        reference, size = described.get(number, (number, None))
        # COCO's own photos go by their numbers, which hold across its 2014 and 2017 names.
        if number.isdecimal() and re.search(rf"(?<!\d){number:0>12}\.\w+$", reference):
            reference = number
        records = objects.pop(number, [])
        yield AnnotatedImage(
            reference,
            "coco" if reference == number else "file-names",
            size,
            corners([box for box, _, _ in records], reference, sides=True),
            tuple(names.get(category, "") for _, category, _ in records),
            ((),) * len(records),
            crowd=tuple(row for row, (_, _, is_crowd) in enumerate(records) if is_crowd),
            coco_id=int(number) if number.isdecimal() else None,
        )
