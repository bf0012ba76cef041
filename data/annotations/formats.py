"""Recognises a data set's files, and reads the one split that is asked for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations import coco_captions, cocoqa, daquar, flickr, gqa, karpathy, table, visual_genome, vqa
from regionfeat.data.annotations.captions import image_name
from regionfeat.data.annotations.glance import is_failed_download
from regionfeat.data.annotations.image_lists import only_listed
from regionfeat.data.annotations.records import UNITS, WHOLE, Annotation, Split
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.manifests.schemas import Task

FORMATS: dict[str, Callable[[Sequence[Path]], list[Split]]] = {
    "vqa": vqa.find_splits,
    "cocoqa": cocoqa.find_splits,
    "gqa": gqa.find_splits,
    "daquar": daquar.find_splits,
    "visual-genome": visual_genome.find_splits,
    "coco-captions": coco_captions.find_splits,
    "karpathy": karpathy.find_splits,
    "flickr": flickr.find_splits,
    "table": table.find_splits,
}
LONGEST_TEXT = 2000  # of a question, a caption, an answer or an id
MOST_ANSWERS = 1000  # to one question

_FOLDER_DEPTH = 3
_OTHER_NAME = {"val": "dev", "dev": "val"}


class Annotations(NamedTuple):
    format: str
    split: str
    questions: list[Annotation]
    coco_of_genome: dict[str, int | None]  # COCO's number for a Visual Genome id
    task: Task

    @property
    def unit(self) -> str:
        """What messages call the records: "questions" or "captions"."""
        return f"{UNITS[self.task]}s"

    def numbers_its_images(self) -> bool:
        """Whether a results file of captions names these images by integers."""
        if self.task != "captioning" or not (self.format == "coco-captions" or self.questions[0].naming == "coco"):
            return False
        return all(image_name(caption.id).isdecimal() for caption in self.questions)


def read_annotations(paths: Sequence[Path], split: str | None = None, format: str | None = None) -> Annotations:
    """Read files or folders. `split` is a file of image names, or a name: "train" also finds "train2014"."""
    if format is not None and format not in FORMATS:
        raise SettingError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    files = list(dict.fromkeys(file for path in paths for file in _files(path, _FOLDER_DEPTH)))
    _refuse_failed_downloads(path for path in paths if path.is_file())
    formats = [format] if format else list(FORMATS)
    found = [(name, candidate) for name in formats for candidate in FORMATS[name](files)]
    if any(name != "table" for name, _ in found):  # A data set's folder often holds a stray table.
        found = [(name, candidate) for name, candidate in found if name != "table" or candidate.files[0] in paths]
    where = ", ".join(map(str, paths))
    if not found:
        raise RegionfeatError(
            f"no questions or captions in {where}. Give the unpacked files of one of: {', '.join(formats)}"
        )

    image_list = None
    if split is None:
        with_default = {name for name, candidate in found if candidate.default}
        chosen = [(name, candidate) for name, candidate in found if candidate.default or name not in with_default]
    else:
        chosen = _named(found, split) or _named(found, _OTHER_NAME.get(split.lower(), split))
        if not chosen and Path(split).is_file():
            image_list, chosen = Path(split), _named(found, WHOLE) or found
    if len(chosen) != 1:
        listing = "; ".join(f"{name} {candidate.name} ({candidate.files[0]})" for name, candidate in chosen or found)
        problem = "holds several splits" if chosen else f"has no split {split!r}. It holds"
        raise RegionfeatError(f"{where} {problem}: {listing}. Choose one with --split or --format, or name its files")
    format, only = chosen[0]
    folders = {path.parent for path in only.files if path not in paths}  # Files that are named are all that is meant.
    if format != "table":
        _refuse_failed_downloads(path for path in files if path.parent in folders and only.name in path.name.lower())
    if format == "gqa" and folders and (absent := gqa.missing_part(only.files)):
        raise RegionfeatError(f"{only.files[0].parent} lacks {absent}; download it, or name the parts to read")
    questions = only_listed(only.read(), image_list) if image_list else only.read()
    _check(questions, only)
    genome = questions[0].naming == "visual-genome"
    coco_of_genome = visual_genome.coco_numbers(files) if genome else {}
    return Annotations(format, image_list.stem if image_list else only.name, questions, coco_of_genome, only.task)


def _refuse_failed_downloads(files: Iterable[Path]) -> None:
    if path := next(filter(is_failed_download, files), None):
        raise RegionfeatError(f"{path} is not JSON, but empty or a server's error page; download it again")


def _named(found: list[tuple[str, Split]], name: str) -> list[tuple[str, Split]]:
    pattern = re.compile(rf"{re.escape(name)}(\d{{4}}|_balanced)?", re.IGNORECASE)
    return [(format, split) for format, split in found if pattern.fullmatch(split.name)]


def _files(path: Path, depth: int) -> Iterator[Path]:
    if not path.exists():
        raise RegionfeatError(f"{path} does not exist")
    if not path.is_dir():
        yield path
    elif depth:
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.exists():
                yield from _files(child, depth - 1)


def _check(questions: list[Annotation], split: Split) -> None:
    path, unit = split.files[0], UNITS[split.task]
    if not questions:
        raise RegionfeatError(f"{path} holds no {unit}s in the split {split.name}")
    for question in questions:
        if len(question.answers) > MOST_ANSWERS:
            raise RegionfeatError(f"{path}: question {question.id[:40]} is over the limit of {MOST_ANSWERS:,} answers")
        if max(map(len, (question.text, question.id, question.image, *question.answers))) > LONGEST_TEXT:
            raise RegionfeatError(f"{path}: {unit} {question.id[:40]} is over the limit of {LONGEST_TEXT:,} characters")
    [(commonest, count)] = Counter(question.id for question in questions).most_common(1)
    if count > 1:
        raise RegionfeatError(f"{path}: {count} {unit}s have the id {commonest}")
