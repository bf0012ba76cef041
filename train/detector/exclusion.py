"""Leaves listed photos out. About half of Visual Genome is also in COCO, under other numbers."""

import logging
from pathlib import Path

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES, image_stem, published_number
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json, read_text

_log = logging.getLogger(__name__)


def without_listed(images: list[AnnotatedImage], path: Path) -> list[AnnotatedImage]:
    """A bare number could be the annotations' own or COCO's, so both photos go."""
    entries = _read_entries(path)
    stems = {image_stem(entry) for entry in entries}
    coco_ids = {number: entry for entry in entries if (number := _coco_number(entry)) is not None}
    own = {image_stem(image.reference) for image in images}
    genome = [image for image in images if image.naming == "visual-genome"]
    unmatched = sorted(entry for entry in coco_ids.values() if image_stem(entry) not in own)
    if genome and coco_ids and all(image.coco_id is None for image in genome):
        if unmatched:
            raise RegionfeatError(
                f"{path} lists {unmatched[0]}, which may be a COCO photo, and the annotations do not say which are "
                "COCO's. Put Visual Genome's published image_data.json, which has coco_id, beside them; "
                "or, if these are Visual Genome's own numbers, write them as 42.jpg"
            )
        _log.warning("The annotations have no coco_id, so the numbers in %s are taken for their own, not COCO's", path)
    kept = [
        image for image in images if image_stem(image.reference) not in stems and _coco_ids(image).isdisjoint(coco_ids)
    ]
    if len(kept) == len(images):
        _log.warning("None of the %s photos in %s is in the annotations, so it leaves nothing out", len(entries), path)
    return kept


def _read_entries(path: Path) -> set[str]:
    if path.suffix.lower() == ".json":
        try:  # Karpathy's file lists the photos to train on as well.
            listed = [image for image in read_json(path)["images"] if image.get("split") not in ("train", "restval")]
            entries = {str(image.get("file_name") or image["filename"]) for image in listed}
        except (KeyError, TypeError, AttributeError):
            raise RegionfeatError(
                f"{path} does not list images as COCO's or Karpathy's files do; give a text file with a name a line"
            ) from None
    else:
        lines = [line.strip().replace("\\", "/") for line in read_text(path).splitlines() if line.strip()]
        # The original's split files put a second column after the name.
        entries = {first if (first := line.split()[0]).lower().endswith(IMAGE_SUFFIXES) else line for line in lines}
    if not entries:
        raise RegionfeatError(f"{path} lists no images; it should have an image's name or id on each line")
    return entries


def _coco_number(name: str) -> int | None:
    if name.isdecimal() and len(name) <= 12:
        return int(name)
    number = published_number(name)
    return number[1] if number and number[0] == "coco" else None


def _coco_ids(image: AnnotatedImage) -> set[int | None]:
    """A file name can hold COCO's number too, even in a file that numbers its images anew."""
    return {image.coco_id, None if image.naming == "visual-genome" else _coco_number(image.reference)}
