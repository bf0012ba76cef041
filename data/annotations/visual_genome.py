"""Visual Genome's questions, and which of its photos are COCO's."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.questions import Question, Split
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_json

_IMAGE_DATA = "image_data.json"


def find_splits(files: Sequence[Path]) -> list[Split]:
    return [Split("all", (path,), partial(_read, path)) for path in files if has_key(glance(path), "qas")]


def coco_numbers(files: Sequence[Path]) -> dict[str, int]:
    """COCO's number for each Visual Genome id that has one, from an `image_data.json` among or beside `files`."""
    candidates = [path for path in files if path.name.lower() == _IMAGE_DATA]
    candidates += [path.with_name(_IMAGE_DATA) for path in files]
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        return {}
    try:
        return {
            str(row.get("image_id", row.get("id"))): int(row["coco_id"])
            for row in read_json(path)
            if row.get("coco_id")
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise RegionfeatError(f"{path} is not a list of records with image_id and coco_id") from error


def _read(path: Path) -> list[Question]:
    questions = []
    for number, entry in enumerate(read_json(path), start=1):
        try:
            for record in entry["qas"]:
                image = record.get("image_id") or entry.get("image_id") or entry["id"]
                text, answer = record["question"].strip(), str(record["answer"])
                questions.append(Question(str(record["qa_id"]), str(image), "visual-genome", text, (answer,), answer))
        except (AttributeError, KeyError, TypeError) as error:
            raise RegionfeatError(
                f"{path}: entry {number} needs an id, and qas with qa_id, question and answer"
            ) from error
    return questions
