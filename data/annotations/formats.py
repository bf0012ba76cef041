"""Recognises a data set's files, and reads the one split that is asked for."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from regionfeat.data.annotations import coco_captions, cocoqa, daquar, flickr, gqa, karpathy, visual_genome, vqa
from regionfeat.data.annotations.captions import image_name
from regionfeat.data.annotations.glance import is_failed_download
from regionfeat.data.annotations.records import UNITS, WHOLE, SeveralSplitsError, Split, same_split, split_word
from regionfeat.data.annotations.table import Table, UnknownColumnsError
from regionfeat.data.annotations.tables.rows import TABLE_SUFFIXES
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.manifests.schemas import Task

if TYPE_CHECKING:
    from regionfeat.data.annotations.annotation_table import AnnotationTable

_PUBLISHED: dict[str, Callable[[Sequence[Path]], list[Split]]] = {
    "vqa": vqa.find_splits,
    "cocoqa": cocoqa.find_splits,
    "gqa": gqa.find_splits,
    "daquar": daquar.find_splits,
    "visual-genome": visual_genome.find_splits,
    "coco-captions": coco_captions.find_splits,
    "karpathy": karpathy.find_splits,
    "flickr": flickr.find_splits,
}
FORMATS = (*_PUBLISHED, "table")

_FOLDER_DEPTH = 3


class Annotations(NamedTuple):
    format: str
    split: str
    questions: "AnnotationTable"
    coco_of_genome: dict[str, int | None]  # COCO's number for a Visual Genome id
    task: Task
    left_out: list[str]  # each record that is broken or unanswered, and why

    @property
    def unit(self) -> str:
        """What messages call the records: "questions" or "captions"."""
        return f"{UNITS[self.task]}s"

    def numbers_its_images(self) -> bool:
        """Whether a results file of captions names these images by integers."""
        if self.task != "captioning" or not (self.format == "coco-captions" or self.questions.naming == "coco"):
            return False
        return all(image_name(caption_id).isdecimal() for caption_id in self.questions.column("id").to_pylist())


def read_annotations(
    paths: Sequence[Path], split: str | None = None, format: str | None = None, columns: Mapping[str, str] = {}
) -> Annotations:
    """Read files or folders. `split` is a file of image names, or a name: "train" also finds "train2014"."""
    from regionfeat.data.annotations.checking import read_checked  # Here, so that `--help` loads no pyarrow.
    from regionfeat.data.annotations.image_lists import only_listed

    if format is not None and format not in FORMATS:
        raise SettingError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if columns and format not in (None, "table"):
        raise SettingError(f"--column is for tables, and not for --format {format}")
    files = list(dict.fromkeys(file for path in paths for file in _files(path, _FOLDER_DEPTH)))
    _refuse_failed_downloads(path for path in paths if path.is_file())
    readers = [name for name in _PUBLISHED if format in (None, name) and not columns]
    published = [(name, candidate) for name in readers for candidate in _PUBLISHED[name](files)]
    taken = {file for _, candidate in published for file in candidate.files}
    searched = [] if published and (split is None or _named(published, split) or Path(split).is_file()) else files
    tables = _tables(paths, searched, taken, split, columns) if format in (None, "table") else []
    where = ", ".join(map(str, paths))
    if not (published or tables):
        raise RegionfeatError(
            f"{where} holds no files of the format {format or ', '.join(FORMATS)}; are they unpacked?"
        )

    image_list = Path(split) if split and Path(split).is_file() else None
    chosen = _choose(published, tables, split)
    if chosen:
        image_list = None
    elif image_list:
        chosen = _named(published, WHOLE) or published + [("table", table.split(WHOLE)) for table in tables]
    if len(chosen) != 1:
        found = chosen or published + [("table", table.split(None)) for table in tables]
        listing = "; ".join(f"{name} {candidate.name} ({candidate.files[0]})" for name, candidate in found)
        problem = "holds several splits" if chosen else f"has no split {split!r}. It holds"
        error = SeveralSplitsError if chosen else RegionfeatError
        raise error(f"{where} {problem}: {listing}. Choose one with --split or --format, or name its files")
    format, only = chosen[0]
    folders = {path.parent for path in only.files if path not in paths}  # Files that are named are all that is meant.
    if format != "table":
        _refuse_failed_downloads(path for path in files if path.parent in folders and only.name in path.name.lower())
    if folders and only.lacks:
        raise RegionfeatError(f"{only.files[0].parent} lacks {only.lacks}; download it, or name the parts to read")
    questions, left_out = read_checked(only)
    if names := image_list or only.image_list:
        questions = only_listed(questions, names)
    coco_of_genome = visual_genome.coco_numbers(files) if questions.naming == "visual-genome" else {}
    name = image_list.stem if image_list else only.name
    return Annotations(format, name, questions, coco_of_genome, only.task, left_out)


def _tables(
    paths: Sequence[Path], files: list[Path], taken: set[Path], split: str | None, columns: Mapping[str, str]
) -> list[Table]:
    """`taken` are a published data set's files. A folder often holds stray tables, and other files."""
    in_folders = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    tables, others = list[Table](), {}
    for file in dict.fromkeys([*filter(Path.is_file, paths), *in_folders]):
        if file in taken or file.name.lower() == visual_genome.IMAGE_DATA or any(t.takes_shard(file) for t in tables):
            continue
        try:
            tables.append(Table(file, columns))
        except RegionfeatError as error:
            if _is_meant(file, error, file in paths, bool(taken), split):
                raise
            others[file] = error
    if any(file.suffix.lower() in (".csv", ".xlsx") for file in others):  # One of those may be the table meant.
        tables = [table for table in tables if table.path in paths or not table.is_guessed]
    if others and not (tables or taken):
        raise max(others.values(), key=lambda error: isinstance(error, UnknownColumnsError) and error.has_images)
    return tables


def _is_meant(file: Path, error: RegionfeatError, is_named: bool, has_published: bool, split: str | None) -> bool:
    """Whether a file that cannot be read as a table is an error."""
    suffix = file.suffix.lower()
    if has_published:  # which come with lists and other JSON
        return is_named and suffix not in (".txt", ".json")
    may_be_the_split = suffix != ".txt" and (split or "").lower() in file.name.lower()
    return is_named or (may_be_the_split and not isinstance(error, UnknownColumnsError))


def _choose(published: list[tuple[str, Split]], tables: list[Table], split: str | None) -> list[tuple[str, Split]]:
    if split is None:
        with_default = {name for name, candidate in published if candidate.default}
        chosen = [(name, candidate) for name, candidate in published if candidate.default or name not in with_default]
        return chosen + [("table", table.split(None)) for table in tables]
    named = [table for table in tables if table.name.lower() == split.lower()]
    if not named:
        named = [table for table in tables if table.is_named(split)]
        others = [table for table in tables if table not in named and not (named and split_word(table.name))]
        if not Path(split).is_file():
            named += [table for table in others if table.names_splits or split == WHOLE]
    return _named(published, split) + [("table", table.split(split)) for table in named]


def _refuse_failed_downloads(files: Iterable[Path]) -> None:
    if path := next(filter(is_failed_download, files), None):
        raise RegionfeatError(f"{path} is not JSON, but empty or a server's error page; download it again")


def _named(found: list[tuple[str, Split]], name: str) -> list[tuple[str, Split]]:
    """By the very name if any has it, and otherwise by one that means the same."""

    def names(split: Split) -> tuple[str, str]:
        return split.name.lower(), re.sub(r"(\d{4}|_balanced)$", "", split.name.lower())

    exact = [(format, split) for format, split in found if name.lower() in names(split)]
    return exact or [(format, split) for format, split in found if same_split(name, names(split)[1])]


def _files(path: Path, depth: int) -> Iterator[Path]:
    if not path.exists():
        raise RegionfeatError(f"{path} does not exist")
    if not path.is_dir():
        yield path
    elif depth:
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "~$")) and child.exists():  # The second is Excel's lock.
                yield from _files(child, depth - 1)
