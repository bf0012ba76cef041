"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`: every split in one file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import WHOLE, Annotation, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json

_SPLIT_OF = {"train": "train", "restval": "train", "val": "val", "dev": "val", "test": "test"}


def find_splits(files: Sequence[Path]) -> list[Split]:
    return [
        Split(name, (path,), partial(_read, path, name), "captioning")
        for path in files
        if has_key(text := glance(path), "sentences") and has_key(text, "images")
        for name in ("train", "val", "test", WHOLE)
    ]


def _read(path: Path, split: str) -> list[Annotation]:
    document = read_json(path, _compact)
    if not (isinstance(document, dict) and isinstance(document.get("images"), list)):
        raise RegionfeatError(f"{path} is not a JSON object with a list of images, as Karpathy's files are")
    captions = []
    for number, record in enumerate(document["images"], start=1):
        try:
            if split in (_SPLIT_OF[record["split"].strip().lower()], WHOLE):
                captions += _captions(record)
        except (AttributeError, KeyError, TypeError) as error:
            raise RegionfeatError(
                f"{path}: image {number} needs a filename, sentences with their raw text or tokens, "
                f"and a split that is one of {', '.join(_SPLIT_OF)}"
            ) from error
    return with_ids(captions)


def _captions(record: dict[str, Any]) -> list[Caption]:
    coco_number = plain_text(record.get("cocoid"))  # `imgid` only counts the file's records
    name = coco_number or record["filename"].strip()
    texts = [(sentence.get("raw") or " ".join(sentence["tokens"])).strip() for sentence in record["sentences"]]
    if not (name and texts and all(texts)):
        raise TypeError
    return [Caption(name, name, "coco" if coco_number else "file-names", text) for text in texts]


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """Drop the millions of tokens as soon as they are read."""
    return {"raw": record["raw"]} if record.get("raw") else record
