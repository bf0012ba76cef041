"""Pascal VOC: an XML file for each image."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage, broken_image
from regionfeat.data.annotations.boxes.coordinates import corners, image_size, look_like_shares, number
from regionfeat.data.annotations.boxes.label_files import NearbyImages
from regionfeat.data.annotations.records import BrokenRecordError
from regionfeat.data.annotations.scene_graphs import clean_name

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_voc(path: Path) -> bool:
    """One that is malformed counts, so that it is reported."""
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (ElementTree.ParseError, LookupError, ValueError):
        return True
    return root.tag.rpartition("}")[2] == "annotation"


def read_voc(paths: Iterable[Path], nearby: NearbyImages) -> Iterator[AnnotatedImage]:
    """The devkit pairs files by their own names. The `filename` inside goes stale when they are renamed."""
    for path in paths:
        reference = nearby.of(path) or path.stem
        try:
            yield _read(path, reference)
        except BrokenRecordError as error:
            yield broken_image(reference, "file-names", f"{path}: {error}")


def _read(path: Path, reference: str) -> AnnotatedImage:
    try:  # This parser fetches no outside entity, and limits what inner ones expand to.
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BrokenRecordError(f"it is not XML that can be read ({error})") from error
    objects = root.findall("{*}object")  # A person's head and hands are deeper, as `part`.
    boxes = corners([_box(thing, place) for place, thing in enumerate(objects, start=1)], reference)
    if not (in_shares := look_like_shares(boxes)):
        boxes[:, :2] -= 1  # VOC counts pixels from 1, and a box includes its last.
    stated = _text(root, "filename").replace("\\", "/").rpartition("/")[2]
    return AnnotatedImage(
        reference,
        "file-names",
        image_size(_text(root, "size", "width"), _text(root, "size", "height")),
        boxes,
        tuple(clean_name(_text(thing, "name")) for thing in objects),
        ((),) * len(objects),
        in_shares=in_shares,
        other_name=stated if reference == path.stem else None,
    )


def _box(thing: ElementTree.Element, place: int) -> list[float]:
    return [number(_text(thing, "bndbox", name), f"{name} of object {place}") for name in _CORNERS]


def _text(element: ElementTree.Element, *tags: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()
