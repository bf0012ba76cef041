"""YOLO: a text file for each image, whose lines are a class's number and then a box or a polygon, in shares."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage, broken_image
from regionfeat.data.annotations.boxes.coordinates import SHARES_BELOW, around, corners, number
from regionfeat.data.annotations.boxes.label_files import NearbyImages
from regionfeat.data.annotations.records import BrokenRecordError
from regionfeat.data.annotations.scene_graphs import clean_name
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text, read_text

YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LISTS = ("classes.txt", "*.names", "_darknet.labels")

_LINE = re.compile(r"\s*\d[\d.e+]*([ \t]+[-+.,\deE]+){3}")

_log = logging.getLogger(__name__)


class _Classes(NamedTuple):
    names: dict[str, str]  # by number
    have_keypoints: bool = False


def is_yolo(path: Path) -> bool:
    with open_text(path, errors="replace") as file:
        return _LINE.match(re.sub("#.*", "", file.read(4096))) is not None


def read_yolo(paths: Iterable[Path], nearby: NearbyImages) -> Iterator[AnnotatedImage]:
    classes_for, unnamed = cache(_find_classes), set[str]()
    for path in paths:
        reference, classes = nearby.of(path) or path.stem, classes_for(path.parent)
        try:
            objects = list(_objects(path, classes.have_keypoints))
        except RegionfeatError as error:
            yield broken_image(reference, "file-names", str(error))
            continue
        if classes.names:
            unnamed.update(label for label, _ in objects if label not in classes.names)
        names = tuple(classes.names.get(label, label) for label, _ in objects)
        boxes = corners([box for _, box in objects], reference)
        yield AnnotatedImage(reference, "file-names", None, boxes, names, ((),) * len(names), in_shares=True)
    if unnamed:
        _log.warning("The list of YOLO's classes has no name for class %s; is it these labels' own?", min(unnamed))


def _objects(path: Path, have_keypoints: bool) -> Iterator[tuple[str, list[float]]]:
    for line, text in enumerate(read_text(path).split("\n"), start=1):
        if words := text.partition("#")[0].split():
            try:
                label, *values = (number(word, "a value") for word in words)
                if label < 0 or not label.is_integer():
                    raise BrokenRecordError(f"the class is {words[0]}, not a whole number from 0")
                yield str(int(label)), _box(values, have_keypoints)
            except BrokenRecordError as error:
                raise BrokenRecordError(f"{path}, line {line}: {error}") from None


def _box(values: list[float], have_keypoints: bool) -> list[float]:
    if len(values) < 4:
        raise BrokenRecordError("expected a class, and then a box's centre, width and height")
    if len(values) <= 5 or have_keypoints:  # A fifth is a confidence, or a track's number.
        values = values[:4]
    elif len(values) % 2:
        raise BrokenRecordError(
            f"{len(values)} values could be a polygon and a confidence, or a box and keypoints; "
            "leave the confidence out, or give kpt_shape in data.yaml"
        )
    if (largest := max(values, key=abs)) >= SHARES_BELOW or largest <= -1:
        raise BrokenRecordError(f"{largest:g} is not a share of the image, from 0 to 1; give pixels in a table")
    if len(values) > 4:
        return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    if min(values[2:]) < 0:
        raise BrokenRecordError("the box has a negative width or height")
    return around(*values)


def _find_classes(label_folder: Path) -> _Classes:
    """The nearest list. That of `labels/train` or `train/labels` may be two folders up."""
    folder = Path(os.path.abspath(label_folder))
    folders = [folder, *folder.parents][: 3 if "labels" in folder.parts[-2:] else 2]
    patterns = ("data.yaml", *CLASS_LISTS, *(f"*{suffix}" for suffix in YAML_SUFFIXES))
    for path in (path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))):
        if not path.name.startswith(".") and (classes := _read_classes(path)).names:
            return classes
    return _Classes({})


def _read_classes(path: Path) -> _Classes:
    text = read_text(path)
    if path.suffix not in YAML_SUFFIXES:
        return _Classes(_numbered(text.strip().splitlines()))
    if not re.search(r"^names\s*:", text, re.MULTILINE):  # some other program's
        return _Classes({})

    import yaml

    try:
        settings = yaml.load(text, yaml.BaseLoader)  # It builds only text, so a class called "no" stays one.
        names = settings["names"]
        if isinstance(names, dict):
            return _Classes({label: clean_name(name) for label, name in names.items()}, "kpt_shape" in settings)
        return _Classes(_numbered(names) if isinstance(names, list) else {}, "kpt_shape" in settings)
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError) as error:
        raise RegionfeatError(f"{path} does not list names as YOLO's do: {' '.join(str(error).split())}") from error


def _numbered(names: list[str]) -> dict[str, str]:
    return {str(label): clean_name(name) for label, name in enumerate(names)}
