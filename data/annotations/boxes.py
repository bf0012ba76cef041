"""Boxes that people drew, with their names, attributes and relations: COCO, Visual Genome, GQA, VRD or a table."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.image_ids import Reference
from regionfeat.data.annotations.records import plain_text
from regionfeat.data.annotations.rows import TABLE_SUFFIXES, Header, cell_text, read_rows
from regionfeat.data.annotations.scene_graphs import clean_name, read_drafts
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.manifests.schemas import Naming
from regionfeat.data.regions import Relation

# In the order in which they are read, which decides that of an image's boxes.
_VISUAL_GENOME_FILES = ("scene_graphs.json", "objects.json", "attributes.json", "relationships.json")
_SPLIT_FILE = re.compile(r"instances_.*\.json|annotations_.*\.json|.*scenegraphs.*\.json", re.IGNORECASE)
_CORNERS, _CORNER_AND_SIDES = ("x1", "y1", "x2", "y2"), ("x", "y", "w", "h")
_FORMATS = "COCO instances, Visual Genome, GQA scene graphs, VRD, or a CSV, TSV or JSON Lines table"


class AnnotatedImage(NamedTuple):
    """Row i of `boxes`, `names` and `attributes` is one object, in the order of the files. A name may be empty."""

    reference: str  # for `ImageFinder`
    naming: Naming
    size: tuple[int, int] | None  # width and height, if the annotations say
    boxes: NDArray[np.float32]  # (N, 4) as x1, y1, x2, y2; they may overrun the image
    names: tuple[str, ...]
    attributes: tuple[tuple[str, ...], ...]
    relations: tuple[Relation, ...] = ()
    crowd: tuple[int, ...] = ()  # the rows that COCO marks as a crowd
    coco_id: int | None = None  # in a COCO file, or of a Visual Genome photo that is COCO's too

    def as_reference(self) -> Reference:
        return Reference(self.reference, self.naming, self.coco_id)


def read_annotated_images(paths: Paths) -> list[AnnotatedImage]:
    """From files or folders as published. Visual Genome's files are joined; other files each have their own images."""
    images: list[AnnotatedImage] = []
    graph_files = []
    for path in (file for given in as_paths(paths) for file in _files(given)):
        if (reader := _reader(path)) is None:
            graph_files.append(path)
            continue
        try:
            images += reader(path)
        except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise RegionfeatError(f"{path} has a malformed record ({type(error).__name__}: {error})") from error
    images += _read_graphs(graph_files)
    if not any(len(image.boxes) for image in images):
        raise RegionfeatError(f"there are no boxes in {', '.join(map(str, as_paths(paths)))}")
    return images


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise RegionfeatError(f"{path} does not exist")
    if not path.is_dir():
        return [] if path.name == "image_data.json" else [path]  # It is found beside the others.
    splits = sorted(file for file in path.iterdir() if _SPLIT_FILE.fullmatch(file.name))
    if len(splits) > 1:
        raise RegionfeatError(f"{path} holds {' and '.join(file.name for file in splits[:3])}; name the files meant")
    if files := splits or [path / name for name in _VISUAL_GENOME_FILES if (path / name).exists()]:
        return files
    raise RegionfeatError(f"{path} holds no boxes under a published name; name the file. Boxes can be {_FORMATS}")


def _reader(path: Path) -> Callable[[Path], Iterator[AnnotatedImage]] | None:
    """None for scene graphs, which are read together."""
    if path.suffix.lower() in (*TABLE_SUFFIXES, ".txt"):
        return _read_table
    ends = glance(path)
    if has_key(ends, "predicate") and has_key(ends, "bbox") and has_key(ends, "category"):
        return _read_vrd
    if any(has_key(ends, key) for key in ("bbox", "categories")):
        return _read_coco
    if has_key(ends, "w") and any(has_key(ends, key) for key in ("objects", "attributes", "relationships")):
        return None
    raise RegionfeatError(f"{path} holds no boxes in a known format: {_FORMATS}")


def _corners(boxes: Sequence[Any], image: object, sides: bool) -> NDArray[np.float32]:
    """With `sides`, each box is x, y, w, h. Visual Genome has a few whose sides are negative."""
    try:
        corners = np.array(boxes, dtype=np.float64).reshape(len(boxes), 2, 2)
        if not (np.abs(corners) < 1e9).all():
            raise ValueError
    except (OverflowError, TypeError, ValueError):
        raise RegionfeatError(f"a box of image {image} is not four numbers") from None
    return np.sort(corners.cumsum(axis=1) if sides else corners, axis=1).reshape(-1, 4).astype(np.float32)


def _read_graphs(paths: list[Path]) -> Iterator[AnnotatedImage]:
    described = {
        plain_text(entry.get("image_id") or entry.get("id")): entry
        for path in {path.with_name("image_data.json") for path in paths}
        if path.exists()
        for entry in read_json(path)
    }
    drafts = read_drafts(paths)
    for reference in list(drafts):
        draft, entry = drafts.pop(reference), described.get(reference, {})
        yield AnnotatedImage(
            reference,
            "visual-genome",
            draft.size or ((entry["width"], entry["height"]) if "width" in entry else None),
            _corners(list(draft.boxes.values()), reference, sides=True),
            tuple(draft.names.get(key, "") for key in draft.boxes),
            tuple(tuple(draft.attributes[key]) for key in draft.boxes),
            draft.relations_among(draft.boxes),
            coco_id=entry.get("coco_id"),
        )


def _read_coco(path: Path) -> Iterator[AnnotatedImage]:
    """An instances file, or a list of detections in COCO's results format."""
    document = read_json(path, lambda record: record | {"segmentation": None})  # Outlines are most of the file.
    document = {"annotations": document} if isinstance(document, list) else document
    names = {category["id"]: clean_name(category["name"]) for category in document.get("categories", [])}
    described = {plain_text(image["id"]): image for image in document.get("images", [])}
    objects: dict[str, list[dict[str, Any]]] = {number: [] for number in described}
    for record in document["annotations"]:
        objects.setdefault(plain_text(record["image_id"]), []).append(record)
    for number, records in objects.items():
        image = described.get(number, {})
        reference = image.get("file_name", number).replace("\\", "/")
        # COCO's own photos go by their numbers, which hold across its 2014 and 2017 names.
        if number.isdecimal() and re.search(rf"(?<!\d){number:0>12}\.\w+$", reference):
            reference = number
        yield AnnotatedImage(
            reference,
            "coco" if reference == number else "file-names",
            (image["width"], image["height"]) if image.get("width") else None,
            _corners([record["bbox"] for record in records], reference, sides=True),
            tuple(names.get(record.get("category_id"), "") for record in records),
            ((),) * len(records),
            crowd=tuple(row for row, record in enumerate(records) if record.get("iscrowd")),
            coco_id=int(number) if number.isdecimal() else None,
        )


def _read_vrd(path: Path) -> Iterator[AnnotatedImage]:
    """VRD lists only relations, so mentions with one box and category are taken for one object."""
    lists = [path.with_name(name) for name in ("objects.json", "predicates.json")]
    if not all(map(Path.exists, lists)):
        raise RegionfeatError(f"{path} needs VRD's objects.json and predicates.json beside it")
    names, predicates = (list(map(clean_name, read_json(file))) for file in lists)
    metadata = path.with_name(f"{path.stem.removeprefix('annotations_')}_image_metadata.json")
    sizes = read_json(metadata) if metadata.exists() else {}
    for reference, records in read_json(path).items():
        rows: dict[tuple[int, ...], int] = {}
        relations = []
        for record in records:
            ends = ((record[end]["category"], *record[end]["bbox"]) for end in ("subject", "object"))
            subject, target = (rows.setdefault(end, len(rows)) for end in ends)
            relations.append(Relation(subject, predicates[record["predicate"]], target, 1.0))
        yield AnnotatedImage(
            reference,
            "file-names",
            (sizes[reference]["width"], sizes[reference]["height"]) if reference in sizes else None,
            _corners([(x1, y1, x2, y2) for _, y1, y2, x1, x2 in rows], reference, sides=False),
            tuple(names[category] for category, *_ in rows),
            ((),) * len(rows),
            tuple(relations),
        )


def _box_columns(columns: Collection[str]) -> tuple[str, ...]:
    return next((("image", *box) for box in (_CORNERS, _CORNER_AND_SIDES) if {"image", *box} <= set(columns)), ())


_HEADER = Header("image, x1, y1, x2 and y2, or image, x, y, w and h", _box_columns)


def _read_table(path: Path) -> Iterator[AnnotatedImage]:
    objects: dict[str, list[tuple[list[float], str]]] = defaultdict(list)
    for line, image, row in read_rows(path, _HEADER):
        if not (columns := _box_columns(row)[1:]):
            raise RegionfeatError(f"{path}, line {line}: expected the columns {_HEADER.described}")
        box = [_number(cell_text(row[name], path, line), f"{path}, line {line}: {name}") for name in columns]
        if columns == _CORNER_AND_SIDES:
            box[2:] = box[0] + box[2], box[1] + box[3]
        if box[2] < box[0] or box[3] < box[1]:
            raise RegionfeatError(
                f"{path}, line {line}: the box ends before it starts; columns that hold sides must be x, y, w and h"
            )
        objects[image].append((box, clean_name(cell_text(row.get("label"), path, line))))
    if objects and all(max(box) <= 1 for records in objects.values() for box, _ in records):
        raise RegionfeatError(f"{path} has no coordinate over 1; give boxes in pixels, not in shares of the image")
    for image, records in objects.items():
        boxes, names = zip(*records, strict=True)
        yield AnnotatedImage(image, "any", None, _corners(boxes, image, sides=False), names, ((),) * len(names))


def _number(text: str, where: str) -> float:
    if re.fullmatch(r"[1-9],\d{3}", text):
        raise RegionfeatError(f"{where} is {text}, which could be over 1000 or under 10; write it without a comma")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise RegionfeatError(f"{where} is {text!r}, not a number") from None
