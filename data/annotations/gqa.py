"""GQA's questions: JSON objects from question id to record. `train_all` comes as several files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from regionfeat.data.annotations.glance import glance, has_key
from regionfeat.data.annotations.records import Annotation, Split, plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

_PART = re.compile(r"(.*_questions)_([0-9]+)\.json", re.IGNORECASE)
_START = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*\{')
# Up to the last whole question. Only a question's id is a key that ends in a digit and has an object for its value.
_WHOLE_QUESTIONS = re.compile(r'(.*\})\s*,(?=\s*"\w*\d"\s*:\s*\{)', re.DOTALL)
_READ_CHARACTERS = 1 << 22


class _Types(msgspec.Struct, gc=False):
    structural: str | None = None


class _Question(msgspec.Struct, rename="camel", gc=False):
    """Its program, which is most of the file, is passed over unread."""

    image_id: str | int
    question: str
    answer: str | int | None = None
    is_balanced: bool = True
    types: _Types | None = None


def find_splits(files: Sequence[Path]) -> list[Split]:
    """A file that is named as one of a split's parts is read with it whatever it holds, so that none is skipped."""
    by_name = defaultdict(list)
    for path in files:
        text = glance(path)
        if has_key(text, "imageId") and has_key(text, "question") and _START.match(text) and not has_key(text, "split"):
            by_name[_split_name(path)].append(path)
    for path in files:
        parts = by_name.get(_split_name(path), [path])
        if _PART.fullmatch(path.name) and path not in parts:
            parts.append(path)
    return [
        Split(name, tuple(paths), partial(_read, paths), lacks=_missing_part(paths)) for name, paths in by_name.items()
    ]


def _split_name(path: Path) -> str:
    return re.sub(r"_questions.*", "", path.stem.lower())


def _missing_part(paths: Sequence[Path]) -> str | None:
    """The name of a part whose number is lower than another's, and which is not there."""
    numbered = {int(match[2]): match[1] for path in paths if (match := _PART.fullmatch(path.name))}
    absent = min(set(range(len(numbered))) - numbered.keys(), default=None)
    return None if absent is None else f"{numbered[max(numbered)]}_{absent}.json"


def _read(paths: list[Path]) -> Iterator[Annotation]:
    for path in paths:
        for question_id, record in _questions(path):
            answer = plain_text(record.answer) or None
            structure = record.types.structural if record.types else None
            yield Annotation(
                question_id,
                str(record.image_id),
                "visual-genome",
                record.question.strip(),
                () if answer is None else (answer,),
                answer,
                structure and ("open" if structure == "query" else "binary"),
                structure,
                record.is_balanced,
            )


def _questions(path: Path) -> Iterator[tuple[str, _Question]]:
    """A few thousand at a time. The standard library would need minutes for the 13 GB of `train_all`."""
    decode, text = msgspec.json.Decoder(dict[str, _Question]).decode, ""
    try:
        with open_text(path) as file:
            while more := file.read(max(_READ_CHARACTERS, len(text))):
                if whole := _WHOLE_QUESTIONS.match(text := text + more):
                    yield from decode(whole[1] + "}").items()
                    text = "{" + text[whole.end() :]
        if not (last := decode(text)):
            raise msgspec.ValidationError("it has no question")
    except msgspec.ValidationError as error:
        raise RegionfeatError(f"{path} is not a JSON object from id to question, as GQA's are: {error}") from error
    except RecursionError:
        raise RegionfeatError(f"{path} is JSON that is nested too deeply to read") from None
    except msgspec.DecodeError as error:
        raise RegionfeatError(f"{path} is not valid JSON: {error}; was it cut short?") from error
    yield from last.items()
