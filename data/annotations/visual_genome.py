"""Visual Genome's questions, and which of its photos are COCO's."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import UNANSWERED, WHOLE, Annotation, Flaw, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.io.json_stream import json_items

IMAGE_DATA = "image_data.json"


def find_splits(files: Sequence[Path]) -> list[Split]:
    return [Split(WHOLE, (path,), partial(_read, path)) for path in files if has_key(glance(path), "qas")]


def coco_numbers(files: Sequence[Path]) -> dict[str, int | None]:
    """COCO's number, or None, for each Visual Genome id, from an `image_data.json` among or beside `files`."""
    candidates = [path for path in files if path.name.lower() == IMAGE_DATA]
    candidates += [path.with_name(IMAGE_DATA) for path in files]
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        return {}
    try:
        return {
            plain_text(row.get("image_id", row.get("id"))): int(plain_text(row.get("coco_id")) or 0) or None
            for row in read_json(path)
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise RegionfeatError(f"{path} is not a list of records with image_id and coco_id") from error


def _read(path: Path) -> Iterator[Annotation | Flaw]:
    for _, number, entry in json_items(path):
        try:
            for record in entry["qas"]:
                image = plain_text(record.get("image_id") or entry.get("image_id") or entry["id"])
                text, answer = record["question"].strip(), plain_text(record["answer"])
                fields = ((answer,), answer) if answer else ((), None)
                yield Annotation(plain_text(record["qa_id"]), image, "visual-genome", text, *fields)
                if not answer:
                    yield Flaw(f"question {record['qa_id']}", UNANSWERED)
        except (AttributeError, KeyError, TypeError) as error:
            raise RegionfeatError(
                f"{path}: entry {number} needs an id, and qas with qa_id, question and answer"
            ) from error
