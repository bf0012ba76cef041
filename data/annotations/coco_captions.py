"""COCO's `captions_*.json`, and the `image_info_*.json` files that list a test server's images. VizWiz's are alike."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.glance import are_side_by_side, glance, has_key
from regionfeat.data.annotations.image_ids import published_number
from regionfeat.data.annotations.records import Annotation, Flaw, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json

_LISTS = re.compile(rb'"annotations"\s*:\s*\[|"images"\s*:\s*\[\s*\{[^{}]*"id"')


def find_splits(files: Sequence[Path]) -> list[Split]:
    splits = []
    for path in files:
        text, stem = glance(path), path.stem.lower()
        captioned = all(has_key(text, key) for key in ("caption", "image_id")) and _LISTS.search(text) is not None
        if has_key(text, "question") or are_side_by_side(text, "caption", "split"):  # as only a table has
            continue
        lists_images = stem.startswith("image_info") or has_key(text, "vizwiz_url")
        if captioned or (lists_images and has_key(text, "file_name")):
            name = re.sub(r"^(captions|image_info)_|^nocaps_|_\d+_captions$", "", stem)
            splits.append(Split(name, (path,), partial(_read, path, captioned), "captioning"))
    return splits


def _read(path: Path, captioned: bool) -> Iterator[Annotation | Flaw]:
    document, key = read_json(path), "annotations" if captioned else "images"
    if not (isinstance(document, dict) and isinstance(document.get(key), list)):
        raise RegionfeatError(f"{path} is not a JSON object with a list of {key}, as COCO's files are")
    images = _images(document.get("images"), path)
    return with_ids(_captions(document["annotations"], images) if captioned else images.values())


def _captions(records: list[Any], images: dict[str, Caption]) -> Iterator[Caption | Flaw]:
    for number, record in enumerate(records, start=1):
        try:
            if record.get("is_rejected") or record.get("is_precanned"):  # as VizWiz's own tools have it
                continue
            name, text = plain_text(record["image_id"]), record["caption"].strip()
        except (AttributeError, KeyError):
            name = text = ""
        if not (name and text):
            yield Flaw(f"annotation {number}", "it needs image_id and the caption's text")
        elif images and name not in images:
            yield Flaw(f"annotation {number}", f"it is of image {name}, which is not among the file's images")
        else:
            yield images[name]._replace(text=text) if images else Caption(name, name, "coco", text)


def _images(records: Any, path: Path) -> dict[str, Caption]:
    """Other data sets borrow this format. Their ids are not COCO's, so only their file names find the photos."""
    images = {}
    for number, record in enumerate(records if isinstance(records, list) else [], start=1):
        if not (isinstance(record, dict) and (name := plain_text(record.get("id")))):
            raise RegionfeatError(f"{path}: image {number} needs an id")
        file = plain_text(record.get("file_name")).replace("\\", "/")
        is_cocos = not file or (name.isdecimal() and published_number(file) == ("coco", int(name)))
        images[name] = Caption(name, name, "coco", "") if is_cocos else Caption(name, file, "file-names", "")
    return images
