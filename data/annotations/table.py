"""Questions or captions with named fields: a user's own table, and the data sets that are published as one."""

import math
import posixpath
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.records import (
    UNANSWERED,
    WHOLE,
    Annotation,
    BrokenRecordError,
    Flaw,
    SeveralSplitsError,
    Split,
    commonest,
    plain_text,
    same_split,
    split_word,
)
from regionfeat.data.annotations.tables.cells import cell_text, image_reference, structured
from regionfeat.data.annotations.tables.columns import IMAGE_NAMES, NoHeaderError, Row, find_columns, plain_heading
from regionfeat.data.annotations.tables.rows import read_rows
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.manifests.schemas import Naming, Task

USUAL_NAMES = {
    "image": IMAGE_NAMES,
    "question": ("question", "question_text"),
    "answer": ("answer", "answers", "direct_answers", "multiple_choice_answer", "gt_answer", "gt_answers"),
    "caption": ("caption", "captions", "caption_text", "caption_str"),
    "id": ("id", "question_id"),
    "type": ("type", "answer_type"),
    "split": ("split",),
}
# These give a data set's own scores their meaning, and cannot be chosen.
_PUBLISHED_NAMES = {
    "main answer": ("multiple_choice_answer",),
    "question type": ("question_type",),
    "difficult": ("difficult_direct_answer",),  # A-OKVQA's
    "balanced": ("is_balanced",),  # GQA's
    "rejected": ("is_rejected",),  # VizWiz's two
    "precanned": ("is_precanned",),
    "choices": ("choices", "options", "multiple_choices", "scores"),
    "image number": ("image_id",),  # beside a file's name
    "label": ("label", "labels"),
    "coco split": ("coco_split",),
}
_NAMES_OF_TEXT = ("text", "sentence", "sentences", "comment", "description", "raw")  # captions, if nothing else fits
_KEYS_OF_TEXT = ("answer", "caption", "raw", "text")  # in an object that stands for an answer or a caption
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})")  # as Hugging Face names them
_MOST_SPLITS_LISTED = 10


def chosen_columns(given: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    """From `--column FIELD=NAME`, or a dict."""
    given = [given] if isinstance(given, str) else given
    pairs = given.items() if isinstance(given, Mapping) else (pair.partition("=")[::2] for pair in given)
    chosen = {field.strip().lower(): name.strip() for field, name in pairs}
    for field, name in chosen.items():
        if field not in USUAL_NAMES or not name:
            raise SettingError(f"--column takes FIELD=NAME, where FIELD is one of {', '.join(USUAL_NAMES)}")
    return chosen


class UnknownColumnsError(RegionfeatError):
    """A file's columns are not those of questions or captions."""

    has_images = False


class Table:
    """Making one reads as far as its first record, and refuses a file that has none."""

    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        self.path, self._chosen, self._files = path, chosen, [path]
        shard, folder = _SHARD.fullmatch(path.stem), path.resolve().parent.name
        self.name = shard[1] if shard else path.stem
        # In Hugging Face's image folders each split has its own metadata, and may use another's file names.
        self._folder = folder if self.name == "metadata" and split_word(folder) == folder.lower() else None
        self.name = self._folder or self.name
        try:
            with closing(read_rows(path, partial(_layout, chosen))) as rows:
                first = next((row for row in rows if row.cells), None)
        except NoHeaderError as error:
            raise _no_columns(error, chosen) from None
        if first is None:
            raise RegionfeatError(f"{path} has a header, and no rows below it")
        self.task: Task = "answering" if "question" in first.cells else "captioning"
        self.names_splits = "split" in first.cells or first.section is not None
        self.is_guessed = "guessed" in first.cells and path.stem not in ("metadata", "results")
        self._has_split_column = "split" in first.cells

    def is_named(self, split: str) -> bool:
        """By its stem, or by a word in it, as in CLEVR_val_questions.json."""
        return same_split(self.name, split) or same_split(split_word(self.name) or "", split)

    def takes_shard(self, path: Path) -> bool:
        """Whether the file is a further part of this table, which is then read with it."""
        ours, theirs = _SHARD.fullmatch(self.path.stem), _SHARD.fullmatch(path.stem)
        if not (ours and theirs and (self.path.parent, ours[1], ours[3]) == (path.parent, theirs[1], theirs[3])):
            return False
        self._files.append(path)
        return True

    def split(self, name: str | None) -> Split:
        """With no `name`, its rows must be of one split."""
        shard = _SHARD.fullmatch(self.path.stem)
        lacks = (
            f"{int(shard[3]) - len(self._files)} of its {int(shard[3])} parts"
            if shard and len(self._files) < int(shard[3])
            else None
        )
        return Split(name or self.name, tuple(self._files), partial(self._read, name), self.task, lacks=lacks)

    def _read(self, split: str | None) -> Iterator[Annotation | Flaw]:
        if self.task == "captioning":
            return with_ids(caption for _, row in self._of_split(split) for caption in _captions(row, self._folder))
        return (record for number, row in self._of_split(split) for record in _question(row, number, self._folder))

    def _rows(self) -> Iterator[Row]:
        for path in self._files:
            for row in read_rows(path, partial(_layout, self._chosen)):
                yield row if path == self.path else row._replace(place=f"{path.name}, {row.place}")

    def _of_split(self, wanted: str | None) -> Iterator[tuple[int, Row]]:
        """Each with its place among all the rows."""
        found: dict[str, bool] = {}  # whether each split is the one wanted
        without_split, is_whole_file = [], wanted in (None, WHOLE) or self.is_named(str(wanted))
        for number, row in enumerate(self._rows()):
            name = plain_text(row.cells.get("split")) or _split_of_section(row.section, wanted, self)
            if name and not row.problem:
                if found.setdefault(name, wanted in (None, WHOLE) or same_split(name, str(wanted))):
                    yield number, row
            elif row.problem or wanted == WHOLE or not (self._has_split_column or found):
                yield number, row
            else:
                without_split.append((number, row))
        listing = ", ".join(sorted(found)[:_MOST_SPLITS_LISTED]) or "no name of one"
        if wanted is None and len({name.lower() for name in found}) > 1:
            raise SeveralSplitsError(
                f"{self.path} holds several splits: {listing}. Choose one with --split, or {WHOLE}"
            )
        if not any(found.values()) and (found or not is_whole_file):
            raise RegionfeatError(f"{self.path} has no split {wanted!r}. It holds {listing}")
        for number, row in without_split:  # A column that is empty throughout says nothing.
            yield number, row._replace(problem="there is no split") if found else row


def _split_of_section(section: str | None, wanted: str | None, table: Table) -> str:
    """A sheet or a JSON key is a split, unless the file is the split and the section only holds its rows."""
    if section is None or section == wanted:
        return section or ""
    return split_word(section) or ("" if wanted and table.is_named(wanted) else section)


def _layout(chosen: Mapping[str, str], headings: tuple[str, ...]) -> dict[str, str]:
    names: dict[str, Sequence[str]] = {field: (name,) for field, name in chosen.items()}
    names |= {field: usual for field, usual in (USUAL_NAMES | _PUBLISHED_NAMES).items() if field not in chosen}
    if "caption" in chosen and "question" not in chosen:
        del names["question"]
    found = find_columns(headings, names)
    if found.keys().isdisjoint(("question", "caption")):
        found |= find_columns(headings, {"question": ("sent", "query")})
    label, has_choices = found.pop("label", None), found.pop("choices", None)
    if "question" in found:
        found.pop("caption", None)
        if label and not has_choices:  # Beside choices or scores, a label is a number.
            found.setdefault("answer", label)
        if (found["question"], found.get("image")) == ("sent", "img_id"):
            found["lxmert"] = found["image"]
    elif "caption" not in found and not (label or "answer" in found or "questionid" in map(plain_heading, headings)):
        found |= find_columns(headings, {"caption": _NAMES_OF_TEXT}) | find_columns(
            headings, {"guessed": _NAMES_OF_TEXT}
        )
    is_whole = found.keys() >= {"image", *chosen} and not found.keys().isdisjoint(("question", "caption"))
    return found if is_whole else {}


def _no_columns(error: NoHeaderError, chosen: Mapping[str, str]) -> UnknownColumnsError:
    plain = set(map(plain_heading, error.headings))
    if absent := [name for name in chosen.values() if plain_heading(name) not in plain]:
        refusal = UnknownColumnsError(f"{error}, and none is {absent[0]!r}; mend that --column")
    else:
        refusal = UnknownColumnsError(
            f"{error}. A header row is needed that names the image, and the question or the caption. "
            "If these are the names, say which is which, as in --column image=NAME --column question=NAME "
            "--column answer=NAME, or --column caption=NAME"
        )
    refusal.has_images = bool(find_columns(error.headings, {"image": IMAGE_NAMES}))
    return refusal


def _question(row: Row, number: int, folder: str | None) -> list[Annotation | Flaw]:
    cells = row.cells
    try:
        image = _image(row, folder)
        if not (text := cell_text(cells.get("question"))):
            raise BrokenRecordError("there is no question")
        answers, credits = _answers(cells.get("answer"))
        ranked = sorted(zip(answers, credits, strict=True), key=lambda pair: -pair[1]) if credits else ()
        question = Annotation(
            id=cell_text(cells.get("id")) or str(number),
            image=image,
            naming=_naming(cells, image),
            text=text,
            answers=answers,
            main_answer=cell_text(cells.get("main answer")) or (ranked[0][0] if ranked else commonest(answers)),
            answer_type=cell_text(cells.get("type")) or None,
            question_type=cell_text(cells.get("question type")) or None,
            scored=not _is_true(cells.get("difficult")) and _is_true(cells.get("balanced", True)),
            credits=credits,
        )
    except BrokenRecordError as error:
        return [Flaw(row.place, str(error))]
    return [question] if answers or credits is not None else [question, Flaw(row.place, UNANSWERED)]


def _captions(row: Row, folder: str | None) -> Sequence[Caption | Flaw]:
    if _is_true(row.cells.get("rejected")) or _is_true(row.cells.get("precanned")):
        return []
    try:
        image = _image(row, folder)
        if not (texts := _texts(structured(row.cells.get("caption")))):
            raise BrokenRecordError("there is no caption")
        name = cell_text(row.cells.get("image number")) or image
    except BrokenRecordError as error:
        return [Flaw(row.place, str(error))]
    return [Caption(name, image, "any", text) for text in texts]


def _image(row: Row, folder: str | None) -> str:
    if row.problem:
        raise BrokenRecordError(row.problem)
    return posixpath.join(folder or "", image_reference(row.cells["image"]))


def _naming(cells: Mapping[str, Any], image: str) -> Naming:
    if image.isdecimal() and ("difficult" in cells or "coco split" in cells):
        return "coco"
    is_gqas = "balanced" in cells or (
        "lxmert" in cells and image.isdecimal()
    )  # LXMERT gives COCO's photos their names.
    return "visual-genome" if is_gqas else "any"


def _is_true(value: object) -> bool:
    return plain_text(value).lower() in ("true", "1", "yes")


def _answers(cell: Any) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """With what each earns, if the cell gives soft labels as LXMERT's files do."""
    value = structured(cell)
    if isinstance(cell, str) and isinstance(value, list) and _is_one_numeric_answer(value):
        return (cell.strip(),), None
    if isinstance(value, dict) and value.keys() == {"ids", "weights"}:  # as Hugging Face's VQA has them
        value = dict(zip(_texts(value["ids"]), value["weights"] or (), strict=False))
    if not isinstance(value, dict) or not all(isinstance(score, int | float | None) for score in value.values()):
        return _texts(value), None
    if "answer" in value and value.keys() <= {"answer", "answer_id"}:
        return _texts(value), None
    scores = {plain_text(answer): float(score) for answer, score in value.items() if score and not math.isnan(score)}
    if not all(0 < score <= 1 for score in scores.values()):
        raise BrokenRecordError(f"each answer's score must be from 0 to 1, in {reprlib.repr(value)}")
    return tuple(scores), tuple(scores.values())


def _is_one_numeric_answer(values: list[Any]) -> bool:
    """Such as a range or a box. People who count agree more than that."""
    are_numbers = all(isinstance(value, int | float) for value in values)
    return are_numbers and len(values) in (2, 4) and len(set(values)) > len(values) // 2


def _texts(value: Any) -> tuple[str, ...]:
    """Of one value, a list, an object that holds either, or a list of objects."""
    if isinstance(value, dict):
        value = _held(value)
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(filter(None, (cell_text(_held(one) if isinstance(one, dict) else one) for one in values)))


def _held(record: dict[Any, Any]) -> Any:
    for key in _KEYS_OF_TEXT:
        if key in record:
            return record[key]
    raise BrokenRecordError(
        f"an object needs one of the keys {', '.join(_KEYS_OF_TEXT)}, unlike {reprlib.repr(record)}"
    )
