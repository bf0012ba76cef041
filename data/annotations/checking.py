"""Reads a split, leaves out its few broken records, and refuses what is past the limits."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.annotations.annotation_table import AnnotationTable, is_answered
from regionfeat.data.annotations.records import LONGEST_TEXT, MOST_ANSWERS, UNANSWERED, UNITS, Annotation, Flaw, Split
from regionfeat.data.errors import RegionfeatError

_ALWAYS_FEW, _FEW_SHARE = 10, 0.1
_MOST_NAMED = 10

_log = logging.getLogger(__name__)


def read_checked(split: Split) -> tuple[AnnotationTable, list[str]]:
    """The records, and why each of the others is left out."""
    path, unit = split.files[0], UNITS[split.task]
    broken, unanswered = list[Flaw](), list[Flaw]()

    def sound() -> Iterator[Annotation]:
        for record in split.read():
            if isinstance(record, Flaw):
                (unanswered if record.problem == UNANSWERED else broken).append(record)
            else:
                yield record

    table = AnnotationTable.of(sound())
    if broken and not _are_few(len(broken), len(table)):
        counts = f"{len(broken):,} of its {len(broken) + len(table):,} records cannot be read"
        raise RegionfeatError(f"{path}, {broken[0]} ({counts})")
    if not table:
        raise RegionfeatError(f"{path} holds no {unit}s in the split {split.name}")
    if unanswered and _are_few(len(unanswered), len(table) - len(unanswered)):  # Many are a test server's.
        table, broken = table.where(is_answered), broken + unanswered
    for piece in table.pieces(["id", "image", "text", "answers"]):
        _require_within_limits(piece, path, unit)
    _require_distinct_ids(table, path, unit)
    for flaw in broken[:_MOST_NAMED]:
        _log.warning("Leaving out %s, %s", path, flaw)
    if len(broken) > _MOST_NAMED:
        _log.warning("Leaving out %s more of its records", f"{len(broken) - _MOST_NAMED:,}")
    return table, list(map(str, broken))


def _are_few(flawed: int, sound: int) -> bool:
    return flawed <= sound and flawed <= max(_ALWAYS_FEW, _FEW_SHARE * (flawed + sound))


def _require_within_limits(piece: pa.Table, path: Path, unit: str) -> None:
    ids, answers = piece["id"], piece["answers"].combine_chunks()
    for owner in ids.filter(pc.greater(pc.list_value_length(answers), MOST_ANSWERS))[:1].to_pylist():
        raise RegionfeatError(f"{path}: question {owner[:40]} is over the limit of {MOST_ANSWERS:,} answers")
    texts = [(ids, piece[name]) for name in ("id", "image", "text")]
    for owners, column in (*texts, (ids.take(pc.list_parent_indices(answers)), answers.flatten())):
        for owner in owners.filter(pc.greater(pc.utf8_length(column), LONGEST_TEXT))[:1].to_pylist():
            raise RegionfeatError(f"{path}: {unit} {owner[:40]} is over the limit of {LONGEST_TEXT:,} characters")


def _require_distinct_ids(table: AnnotationTable, path: Path, unit: str) -> None:
    """Their hashes are looked at first, which take an eighth of the memory."""
    hashed = (hash(one) for piece in table.pieces(["id"]) for one in piece["id"].to_pylist())
    (hashes := np.fromiter(hashed, np.int64, len(table))).sort()
    if (hashes[1:] == hashes[:-1]).any() and pc.count_distinct(ids := table.column("id")).as_py() < len(ids):
        counts = ids.value_counts()
        commonest = counts[counts.field("counts").to_numpy().argmax()].as_py()
        raise RegionfeatError(
            f"{path}: {commonest['counts']} {unit}s have the id {commonest['values']}. "
            "If that column holds something else, rename it, or name the right one with --column id=NAME"
        )
