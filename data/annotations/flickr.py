"""Flickr8k's and Flickr30k's token files: a line has an image's name, "#", a number, a tab and a caption.

Translations put a language before the number, as in a.jpg#zhc#0.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.captions import Caption, with_ids
from regionfeat.data.annotations.records import WHOLE, Annotation, Flaw, Split
from regionfeat.data.io.files import open_text

_LINE = re.compile(r"([^\t#]+)(?:#[a-z]+)?#\d+\s+(\S[^\t]*)")
_FIRST_LINE = re.compile(r"^ *[^\s#,;]+\.\w+(?:#[a-z]+)?#\d+\s", re.MULTILINE)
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
            splits.append(Split(split, (path, names), partial(_read, path), "captioning", bool(given), names))
    return splits


def _is_token_file(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".token"):
        return False
    with open_text(path, "replace") as file:
        return _FIRST_LINE.search(file.read(4096)) is not None


def _lists(files: Iterable[Path]) -> dict[Path, str]:
    return {
        path: match[1].lower()
        for path in files
        if (match := _LIST_NAME.fullmatch(path.name)) and path.is_file() and not _is_token_file(path)
    }


def _read(path: Path) -> Iterator[Annotation | Flaw]:
    return with_ids(_captions(path))


def _captions(path: Path) -> Iterator[Caption | Flaw]:
    with open_text(path) as lines:
        for number, line in enumerate(lines, start=1):
            if match := _LINE.fullmatch(line.strip()):
                if not match[1].endswith(_NEVER_PUBLISHED):
                    yield Caption(match[1], match[1], "file-names", match[2])
            elif line.strip():
                yield Flaw(f"line {number}", "expected an image's name, #, a number, a tab and a caption")
