"""COCO's `captions_*.json`, and the `image_info_*.json` files that list a test server's images."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.image_ids import published_number
from regionfeat.data.annotations.records import Annotation, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json


def find_splits(files: Sequence[Path]) -> list[Split]:
    splits = []
    for path in files:
        text, stem = glance(path), path.stem.lower()
        captioned = has_key(text, "caption") and any(has_key(text, key) for key in ("images", "annotations"))
        if captioned or (stem.startswith("image_info") and has_key(text, "file_name")):
            name = re.sub(r"^(captions|image_info)_", "", stem)
            splits.append(Split(name, (path,), partial(_read, path, captioned), "captioning"))
    return splits


def _read(path: Path, captioned: bool) -> list[Annotation]:
    document, key = read_json(path), "annotations" if captioned else "images"
    if not (isinstance(document, dict) and isinstance(document.get(key), list)):
        raise RegionfeatError(f"{path} is not a JSON object with a list of {key}, as COCO's files are")
    images = _images(document.get("images"), path)
    if not captioned:
        return with_ids(images.values())
    captions = []
    for number, record in enumerate(document["annotations"], start=1):
        try:
            name, text = plain_text(record["image_id"]), record["caption"].strip()
            if not (name and text):
                raise TypeError
        except (AttributeError, KeyError, TypeError) as error:
            raise RegionfeatError(f"{path}: annotation {number} needs image_id and the caption's text") from error
        if images and name not in images:
            raise RegionfeatError(f"{path}: annotation {number} is of image {name}; add that to the file's images")
        captions.append(images[name]._replace(text=text) if images else Caption(name, name, "coco", text))
    return with_ids(captions)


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
