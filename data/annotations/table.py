"""The user's own CSV, TSV or JSON Lines: `image` with `question` and usually `answer`, or `image` with `caption`."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.records import UNITS, Annotation, Split, commonest
from regionfeat.data.annotations.rows import TABLE_SUFFIXES, Header, cell_text, first_columns, read_rows
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Task


def find_splits(files: Sequence[Path]) -> list[Split]:
    """Each file is a split, named by its stem. A .txt file counts only if it has the header."""
    splits = []
    for path in files:
        if (suffix := path.suffix.lower()) in (*TABLE_SUFFIXES, ".txt"):
            task = _task(first_columns(path, _HEADER))
            if task == "captioning":
                splits.append(Split(path.stem, (path,), partial(_read_captions, path), task))
            elif task or suffix != ".txt":
                splits.append(Split(path.stem, (path,), partial(_read_questions, path)))
    return splits


def _task(columns: Collection[str]) -> Task | None:
    """A table with both questions and captions is one of questions."""
    return next((task for task, column in UNITS.items() if "image" in columns and column in columns), None)


def _used(columns: Collection[str]) -> tuple[str, ...]:
    return {"answering": ("image", "question", "answer"), "captioning": ("image", "caption"), None: ()}[_task(columns)]


_HEADER = Header("image, question and answer, or image and caption", _used)


def _read_questions(path: Path) -> list[Annotation]:
    questions: list[Annotation] = []
    for line, image, row in read_rows(path, _HEADER):
        cells = {name: cell_text(row.get(name), path, line) for name in ("id", "question", "type")}
        if not cells["question"]:
            wanted = "question" if questions else "question or caption"  # the first record decides which
            raise RegionfeatError(f"{path}, line {line}: there is no {wanted}")
        answers = _texts(row.get("answer"), path, line)
        main = commonest(answers)
        question_id = cells["id"] or str(len(questions))
        questions.append(Annotation(question_id, image, "any", cells["question"], answers, main, cells["type"] or None))
    return questions


def _read_captions(path: Path) -> list[Annotation]:
    captions = []
    for line, image, row in read_rows(path, _HEADER):
        if not (texts := _texts(row.get("caption"), path, line)):
            raise RegionfeatError(f"{path}, line {line}: there is no caption")
        captions += [Caption(image, image, "any", text) for text in texts]
    return with_ids(captions)


def _texts(value: object, path: Path, line: int) -> tuple[str, ...]:
    return tuple(filter(None, (cell_text(one, path, line) for one in (value if isinstance(value, list) else [value]))))
