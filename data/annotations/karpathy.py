"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`: every split in one file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import WHOLE, Annotation, Flaw, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.json_stream import json_items

_SPLIT_OF = {"train": "train", "restval": "train", "val": "val", "dev": "val", "test": "test"}


def find_splits(files: Sequence[Path]) -> list[Split]:
    return [
        Split(name, (path,), partial(_read, path, name), "captioning")
        for path in files
        if has_key(text := glance(path), "sentences") and has_key(text, "images")
        for name in ("train", "val", "test", WHOLE)
    ]


def _read(path: Path, split: str) -> Iterator[Annotation | Flaw]:
    return with_ids(_of_split(path, split))


def _of_split(path: Path, split: str) -> Iterator[Caption]:
    for key, number, record in json_items(path):
        try:
            if key == "images" and split in (_SPLIT_OF[record["split"].strip().lower()], WHOLE):
                yield from _captions(record)
        except (AttributeError, KeyError, TypeError) as error:
            raise RegionfeatError(
                f"{path}: image {number} needs a filename, sentences with their raw text or tokens, "
                f"and a split that is one of {', '.join(_SPLIT_OF)}"
            ) from error


def _captions(record: dict[str, Any]) -> list[Caption]:
    coco_number = plain_text(record.get("cocoid"))  # `imgid` only counts the file's records
    name = coco_number or record["filename"].strip()
    texts = [(sentence.get("raw") or " ".join(sentence["tokens"])).strip() for sentence in record["sentences"]]
    if not (name and texts and all(texts)):
        raise TypeError
    return [Caption(name, name, "coco" if coco_number else "file-names", text) for text in texts]
