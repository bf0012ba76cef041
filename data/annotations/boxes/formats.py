"""Which reader takes which file or folder."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.boxes.coco import read_coco
from regionfeat.data.annotations.boxes.label_files import NearbyImages, files_below
from regionfeat.data.annotations.boxes.open_images import DESCRIPTIONS, with_class_names
from regionfeat.data.annotations.boxes.relations import IMAGE_DATA, read_graphs, read_vrd
from regionfeat.data.annotations.boxes.table import read_table
from regionfeat.data.annotations.boxes.table_columns import NEEDED
from regionfeat.data.annotations.boxes.voc import is_voc, read_voc
from regionfeat.data.annotations.boxes.yolo import CLASS_LISTS, YAML_SUFFIXES, is_yolo, read_yolo
from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.tables.columns import NoHeaderError
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_text
from regionfeat.data.io.locations import Paths, as_paths

# In the order in which they are read, which decides that of an image's boxes.
_VISUAL_GENOME_FILES = ("scene_graphs.json", "objects.json", "attributes.json", "relationships.json")
_SPLIT_FILE = re.compile(
    r"instances_.*\.json|annotations_.*\.json|.*scenegraphs.*\.json|.*annotations-bbox\.csv", re.IGNORECASE
)
_COMPANIONS = (IMAGE_DATA, DESCRIPTIONS, *CLASS_LISTS)  # read with the files that they describe
_FORMATS = "COCO instances, Visual Genome, GQA scene graphs, VRD, YOLO, Pascal VOC, Open Images, or a table"


def read_annotated_images(paths: Paths) -> list[AnnotatedImage]:
    """From files or folders as published. Visual Genome's files are joined; other files each have their own images."""
    given, nearby = as_paths(paths), NearbyImages()
    images: list[AnnotatedImage] = []
    together: dict[str, list[Path]] = {"graphs": [], "yolo": [], "voc": []}
    for kind, path in (file for named in given for file in _files(named, nearby)):
        if kind in together:
            together[kind].append(path)
        else:
            images += _read_file(kind, path, given)
    images += read_graphs(together["graphs"])
    images += _one_file_each([*read_yolo(together["yolo"], nearby), *read_voc(together["voc"], nearby)])
    problems = [image.problem for image in images if image.problem]
    usable = sum(1 for image in images if len(image.boxes) and not image.problem)
    if len(problems) > usable:
        raise RegionfeatError(problems[0])
    if not usable:
        raise RegionfeatError(f"there are no boxes in {', '.join(map(str, given))}")
    return images


def _read_file(kind: str, path: Path, given: Sequence[Path]) -> list[AnnotatedImage]:
    if kind == "table":
        try:
            return with_class_names(read_table(path), path, given)
        except NoHeaderError as error:
            raise RegionfeatError(f"{error}; a table of boxes needs a header row of {NEEDED}") from None
    try:
        return read_coco(path) if kind == "coco" else list(read_vrd(path))
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise RegionfeatError(f"{path} has a malformed record ({type(error).__name__}: {error})") from error


def _one_file_each(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    for reference, count in Counter(image.reference for image in images).most_common(1):
        if count > 1:
            raise RegionfeatError(f"{count} label files are for the image {reference}; name one folder of labels")
    return images


def _files(path: Path, nearby: NearbyImages) -> list[tuple[str, Path]]:
    """Each with its kind."""
    if not path.exists():
        raise RegionfeatError(f"{path} does not exist")
    if path.suffix.lower() in YAML_SUFFIXES:
        return _label_files(path.parent, nearby)
    if not path.is_dir():
        return [] if any(map(path.match, _COMPANIONS)) else [(_kind(path), path)]
    splits = sorted(file for file in path.iterdir() if _SPLIT_FILE.fullmatch(file.name))
    if len(splits) > 1:
        raise RegionfeatError(f"{path} holds {' and '.join(file.name for file in splits[:3])}; name the files meant")
    published = splits or [path / name for name in _VISUAL_GENOME_FILES if (path / name).exists()]
    return [(_kind(file), file) for file in published] or _label_files(path, nearby)


def _label_files(folder: Path, nearby: NearbyImages) -> list[tuple[str, Path]]:
    voc = list(filter(is_voc, files_below(folder, ".xml")))
    texts = {path: is_yolo(path) for path in files_below(folder, ".txt")}
    yolo = [path for path in texts if texts[path]]
    if voc and yolo:
        raise RegionfeatError(f"{folder} holds both {voc[0]} and {yolo[0]}; name a folder with labels of one kind")
    if voc:
        return [("voc", path) for path in voc]
    if yolo:  # A file that is named after an image is its labels, however it begins.
        return [("yolo", path) for path in texts if texts[path] or nearby.of(path)]
    raise RegionfeatError(f"{folder} holds no boxes under a published name; name the file. Boxes can be {_FORMATS}")


def _kind(path: Path) -> str:
    if path.suffix.lower() == ".xml":
        if not is_voc(path):
            raise RegionfeatError(f"{path} is XML, but not Pascal VOC's <annotation>. Boxes can be {_FORMATS}")
        return "voc"
    if path.suffix.lower() == ".txt" and (is_yolo(path) or (path.stat().st_size < 16 and not read_text(path).strip())):
        return "yolo"
    ends = glance(path)

    def has(*keys: str) -> bool:
        return all(has_key(ends, key) for key in keys)

    if has("predicate", "bbox", "category"):
        return "vrd"
    is_hugging_face = has("objects") and not has("images")
    if (has("categories") or has("bbox", "image_id")) and not is_hugging_face:
        return "coco"
    if has("w") and any(map(has, ("objects", "attributes", "relationships"))):
        return "graphs"
    return "table"
