"""DAQUAR: a line with a question that names its image, then a line with the answer."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from regionfeat.data.annotations.records import Annotation, Split
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text, read_text

_IMAGE = re.compile(r"(?:\s(?:in|on|of))?(?:\s(?:the|this))?\s*\bimage(\d+)\b", re.IGNORECASE)


def find_splits(files: Sequence[Path]) -> list[Split]:
    splits = []
    for path in files:
        if path.suffix.lower() == ".txt":
            with open_text(path, "replace") as file:
                first_line = file.read(4096).strip().partition("\n")[0]
            if re.search(r"\bimage\d+\s*\?", first_line, re.IGNORECASE):
                name = re.search(r"train|test", path.name.lower())
                splits.append(Split(name[0] if name else path.stem, (path,), partial(_read, path)))
    return splits


def _read(path: Path) -> list[Annotation]:
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), start=1) if line.strip()]
    questions = []
    for index in range(0, len(lines), 2):
        number, text = lines[index]
        image = _IMAGE.search(text)
        if image is None:
            raise RegionfeatError(f"{path}, line {number}: expected a question that names an image, such as image3")
        if index + 1 == len(lines) or lines[index + 1][1].endswith("?"):
            raise RegionfeatError(f"{path}, line {number}: the question has no answer on the next line")
        # Several answers are a set, so their order must not count.
        answer = ", ".join(sorted({part.strip() for part in lines[index + 1][1].split(",")}))
        kind = "several" if "," in answer else "single"
        text = _IMAGE.sub("", text)
        questions.append(Annotation(str(index // 2), f"image{image[1]}", "any", text, (answer,), answer, kind))
    return questions
