"""Oscar's and VinVL's TSV. A feature ends in its box, as six shares, and files beside it hold labels and sizes."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pybase64
from numpy.typing import NDArray

from regionfeat.data.exchange.naming import numbers_or_stems
from regionfeat.data.exchange.probabilities import Classifier, best_objects
from regionfeat.data.exchange.raw_arrays import Encoded, decode_matrix, encode
from regionfeat.data.exchange.reading import HEIGHTS, WIDTHS, Row, attempt, first_of
from regionfeat.data.exchange.sizes import are_shares, corners_and_sides
from regionfeat.data.exchange.tsv_lines import Line, read_lines, text, whole_number
from regionfeat.data.exchange.writing import ExportPart, OneFileWriter, optional_arrays
from regionfeat.data.io.files import NewFiles
from regionfeat.data.io.json_stream import decode_json
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, as_float32
from regionfeat.data.store.reader import Store

_KINDS = ("feature", "label", "hw")
_NAME = re.compile(r"(|.*[._])(features?|predictions|labels?|hw|img|linelist)\.tsv")
_WITH_FEATURES = ("feature", "features", "predictions")  # The last has them only if it is alone.
_DESCRIBING = ("hw", "predictions", "label", "labels")
_SLACK = 0.05  # in a share, since some writers count both end pixels


class OscarWriter(OneFileWriter):
    """The draft is a folder: the features, each part's after the last's, and a piece of the small files for each."""

    file_name = "all.feature.tsv"
    one_worker = True
    patterns = (*(f"all.{kind}.{suffix}" for kind in _KINDS for suffix in ("tsv", "lineidx")), "all.yaml")

    def __init__(self, store: Store, layout: str | None, features: bool) -> None:
        super().__init__(store, layout, features)
        self.probabilities = "if asked" if store.labels.objects else "if known"

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return numbers_or_stems(image_ids)

    def file_in(self, draft: Path) -> Path:
        return draft / "features"

    def is_intact(self, draft: Path) -> bool:
        return super().is_intact(draft) and self.file_in(draft).stat().st_size >= max(_line_ends(draft), default=0)

    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        draft.mkdir()
        self.file_in(draft).touch()

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        draft = self.draft(files.folder)
        lines: dict[str, list[str]] = {"label": [], "hw": [], "ends": []}
        with self.file_in(draft).open("r+b") as file:
            file.seek(int((draft / f"{part.number - 1:09}.ends").read_text().split()[-1]) if part.number else 0)
            for name, regions in zip(part.names, records, strict=True):
                file.writelines(_feature_line(name, regions))
                lines["ends"].append(f"{file.tell()}\n")
                lines["label"].append(f"{name}\t{json.dumps(_tags(regions, part.classifier))}\n")
                lines["hw"].append(f"{name}\t{json.dumps([{'height': regions.height, 'width': regions.width}])}\n")
            file.flush()
            os.fsync(file)
        for kind, piece in lines.items():
            files.create(f"{draft.name}/{part.number:09}.{kind}").write_bytes("".join(piece).encode())

    def finish(self, draft: Path, names: list[str], files: NewFiles) -> None:
        ends = {"feature": _line_ends(draft)}
        for kind in _KINDS[1:]:
            with (joined := files.create(f"all.{kind}.tsv")).open("wb") as file:
                file.writelines(path.read_bytes() for path in sorted(draft.glob(f"*.{kind}")))
            with joined.open("rb") as written:
                ends[kind] = list(itertools.accumulate(map(len, written)))
        for kind in _KINDS:
            files.create(f"all.{kind}.lineidx").write_text("".join(f"{start}\n" for start in [0, *ends[kind][:-1]]))
        files.create("all.yaml").write_text("".join(f"{kind}: all.{kind}.tsv\n" for kind in _KINDS))


def _line_ends(draft: Path) -> list[int]:
    return [int(end) for path in sorted(draft.glob("*.ends")) for end in path.read_text().split()]


def _feature_line(name: str, regions: Regions) -> list[bytes]:
    """Oscar reads the first two keys. The rest bring the image back whole. Base64 needs no search for escapes."""
    features = encode(np.hstack([as_float32(regions.features), corners_and_sides(regions)]), "<f4")
    arrays = {key: array.tolist() for key, array in {"boxes": regions.boxes, **optional_arrays(regions)}.items()}
    rest = msgspec.json.encode({"width": regions.width, "height": regions.height, **arrays})
    return [f'{name}\t{{"num_boxes": {len(regions)}, "features": "'.encode(), features, b'", ', rest[1:], b"\n"]


def _tags(regions: Regions, classifier: Classifier | None) -> list[dict[str, Any]]:
    if regions.object_ids is not None and regions.labels.objects:
        names, scores = regions.objects, regions.object_scores
    elif classifier:
        best = best_objects(classifier.probabilities(regions.features))
        names, scores = [classifier.names[index] for index in best["object_ids"]], best["object_scores"]
    else:
        return []
    scores = np.ones(len(regions), np.float32) if scores is None else scores
    rows = zip(names, scores.tolist(), regions.boxes.tolist(), strict=True)
    return [{"class": name, "conf": score, "rect": box} for name, score, box in rows]


def feature_file(path: Path) -> Path:
    """The file that this one describes, if it does so, or else itself."""
    return next(iter(_siblings(path, _WITH_FEATURES)), path)


def is_oscars(path: Path) -> bool:
    """Its lines are an id and JSON, or an id, a count and features. The other layouts have a size there."""

    def is_so(cells: list[memoryview]) -> bool:
        if len(cells) == 1:
            return text(cells[0]).startswith(("{", "["))
        return len(cells) == 2 and whole_number(cells[0]) is not None and whole_number(cells[1]) is None

    return any(is_so(line.cells) for line in itertools.islice(read_lines(path), 3))


def read(path: Path) -> Iterator[Row]:
    sides = {
        side: {line.id: line.offset for line in read_lines(side)}
        for side in _siblings(path, _DESCRIBING)
        if side != path
    }
    last = 0
    for line in read_lines(path):
        last = line.number
        if not line.is_header:
            yield attempt(f"line {line.number}", line.id, partial(_fields, line, sides))
    if (index := path.with_suffix(".lineidx")).exists() and last < (listed := len(index.read_bytes().split())):
        yield Row("", None, f"it ends at line {last:,}, but {index.name} lists {listed:,}")


def _siblings(path: Path, kinds: Sequence[str]) -> list[Path]:
    match = _NAME.fullmatch(path.name)
    return [file for kind in kinds if match and (file := path.with_name(f"{match[1]}{kind}.tsv")).exists()]


def _fields(line: Line, sides: dict[Path, dict[str | None, int]]) -> dict[str, Any]:
    facts = _facts(line.cells, "it")
    is_whole = {"features", "boxes", "width"} <= facts.keys()
    for side, offsets in () if is_whole else sides.items():
        if line.id in offsets:
            facts = _facts(next(read_lines(side, offsets[line.id])).cells, side.name) | facts
    objects = facts.get("objects") or []
    if "features" in facts:
        features = _decoded(facts["features"], int(facts["num_boxes"]))
    elif objects and "feature" in objects[0]:  # as VinVL's detector writes them
        features = decode_matrix(_joined(objects), "features", len(objects))
    else:
        raise KeyError("features")
    if "boxes" in facts and "width" in facts:  # our own
        own = {name: facts.get(name) for name in ("boxes", "width", "height", *OPTIONAL_COLUMNS)}
        return {"features": features[:, :-6], **own}

    rects = _column(objects, "rect") if len(objects) == len(features) else None
    labels = {"object_scores": _column(objects, "conf"), "classes": _column(objects, "class")}
    fields = {"width": first_of(facts, *WIDTHS), "height": first_of(facts, *HEIGHTS)}
    if not _ends_in_boxes(features):
        if rects is None:
            raise KeyError("boxes, either at the end of its features or in a label.tsv or predictions.tsv beside it")
        return {**fields, "features": features, "boxes": rects, **labels}
    fields |= {"features": features[:, :-6], "boxes": features[:, -6:-2]}
    # The published tags are often another detector's, so they count only if they are seen to be these regions'.
    if rects is None or (size := _size_between(np.array(rects), fields["boxes"])) is None:
        return fields
    if fields["width"] is None and np.allclose(size, np.rint(size), rtol=0, atol=0.02):
        fields["width"], fields["height"] = np.rint(size)
    return fields | labels


def _decoded(encoded: Encoded, count: int) -> NDArray[Any]:
    """Telling the type from the values is slow, and rows that end in boxes as float32 need none of it."""
    with suppress(ValueError), np.errstate(all="ignore"):
        usual = decode_matrix(encoded, "features", count, "<f4")
        if _ends_in_boxes(usual) and usual[:, -2:].max() > 0.01 and usual[:, -2:].min() > 1e-6:
            return usual
    return decode_matrix(encoded, "features", count)


def _facts(cells: list[memoryview], owner: str) -> dict[str, Any]:
    """What a line of any of these files says, by name."""
    if len(cells) == 2 and (count := whole_number(cells[0])) is not None:
        return {"num_boxes": count, "features": cells[1]}
    cell = b"".join(cells)
    if size := re.fullmatch(rb"([0-9]+) ([0-9]+)", cell):
        return {"height": int(size[1]), "width": int(size[2])}
    try:
        value = decode_json(cell.replace(b'""', b'"') if cell.startswith((b'{""', b'[{""')) else cell)  # as csv quotes
    except ValueError:
        raise ValueError(f"{owner} has JSON that is cut short or garbled") from None
    if isinstance(value, list):
        return value[0] if len(value) == 1 and "height" in value[0] else {"objects": value}
    return dict(value)


def _joined(objects: list[dict[str, Any]]) -> bytes:
    """One feature alone may be too few values to tell their type."""
    return pybase64.b64encode(b"".join(pybase64.b64decode(thing["feature"], validate=True) for thing in objects))


def _column(objects: list[dict[str, Any]], key: str) -> list[Any] | None:
    return [thing[key] for thing in objects] if objects and all(key in thing for thing in objects) else None


def _ends_in_boxes(features: NDArray[Any]) -> bool:
    if features.shape[1] <= 6 or not are_shares(features[:, -6:]):
        return False
    lows, highs, sides = np.split(features[:, -6:], 3, axis=1)
    return bool(np.allclose(highs - lows, sides, rtol=0, atol=_SLACK * highs.max()))


def _size_between(rects: NDArray[Any], shares: NDArray[Any]) -> NDArray[Any] | None:
    """The width and height at which the two are the same boxes, if there are any."""
    with np.errstate(divide="ignore", invalid="ignore"):
        size = rects[:, 2:].max(axis=0) / shares[:, 2:].max(axis=0)
        return size if np.allclose(rects / np.tile(size, 2), shares, rtol=0, atol=0.005) else None
