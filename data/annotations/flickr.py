"""Flickr8k's and Flickr30k's token files: a line has an image's name, "#", a number, a tab and a caption."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.image_lists import only_listed
from regionfeat.data.annotations.records import WHOLE, Annotation, Split
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_text

_LINE = re.compile(r"([^\t#]+)#\d+\s+(\S[^\t]*)")
_FIRST_LINE = re.compile(r"^ *[^\s#,;]+\.\w+#\d+\s", re.MULTILINE)
_LIST_NAME = re.compile(r"(?:flickr_?\d+k[._])?(train|dev|val|test)(?:_?images)?\.txt", re.IGNORECASE)
_NEVER_PUBLISHED = ".jpg.1"  # Flickr8k has captions for one such name, and no photo.


def find_splits(files: Sequence[Path]) -> list[Split]:
    """A token file is read whole unless a list is chosen, by its split's name or by giving it among the files."""
    found = [path for path in files if _is_token_file(path)]
    given, splits = _lists(files), []
    # Flickr8k comes with a lemmatised copy of its captions.
    for path in [path for path in found if "lemma" not in path.name.lower()] or found:
        splits.append(Split(WHOLE, (path,), partial(_read, path), "captioning", default=not given))
        for names, split in (given or _lists(sorted(path.parent.iterdir()))).items():
            splits.append(Split(split, (path, names), partial(_read_listed, path, names), "captioning", bool(given)))
    return splits


def _is_token_file(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".token"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _FIRST_LINE.search(file.read(4096)) is not None


def _lists(files: Iterable[Path]) -> dict[Path, str]:
    return {
        path: match[1].lower()
        for path in files
        if (match := _LIST_NAME.fullmatch(path.name)) and path.is_file() and not _is_token_file(path)
    }


def _read_listed(path: Path, names: Path) -> list[Annotation]:
    return only_listed(_read(path), names)


def _read(path: Path) -> list[Annotation]:
    captions = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if match := _LINE.fullmatch(line.strip()):
            if not match[1].endswith(_NEVER_PUBLISHED):
                captions.append(Caption(match[1], match[1], "file-names", match[2]))
        elif line.strip():
            raise RegionfeatError(f"{path}, line {number}: expected an image's name, #, a number, a tab and a caption")
    return with_ids(captions)
