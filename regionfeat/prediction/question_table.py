"""`ask RUN TABLE`: a run's answers to a table of questions about new photos."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES
from regionfeat.data.annotations.records import UNANSWERED, WHOLE, Annotation, Flaw
from regionfeat.data.annotations.table import Table, chosen_columns
from regionfeat.data.errors import RegionfeatError, SettingError, UnreadableImageError
from regionfeat.data.io.files import new_file_path
from regionfeat.data.io.locations import local_path
from regionfeat.data.io.progress import progress
from regionfeat.data.io.result_tables import is_table, write_result_table
from regionfeat.data.manifests.schemas import Facts
from regionfeat.prediction.new_questions import require_words

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "image": pa.string(),
        "question": pa.string(),
        "prediction": pa.string(),
        "probability": pa.float64(),
        "reason": pa.string(),  # why there is no prediction
    }
)


def ask_table(
    run: str | os.PathLike[str],
    table: str | os.PathLike[str],
    *,
    column: Mapping[str, str] | Sequence[str] = (),
    predictions: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, list[dict[str, Any]]]:
    """Answer every row of a table, extracting each photo once. Returns `answers` and `failed`, in the table's order.

    Args:
        run: a trained run.
        table: one that `prepare_dataset` would read, whose images are paths from its folder or the working one.
        column: which columns hold the `image`, the `question` and the `id`, if their names do not say.
        predictions: a .csv or .parquet file to write, with a row for each of the table's.
        overwrite: replace that file.
        options: `head`, `weights`, `device`, `parser` and `relations`, as for `load_run`.
    """
    path = local_path(table, "a table of questions")
    records = _read(path, chosen_columns(column))
    file = None if predictions is None else _predictions_file(predictions, path, overwrite)
    rows, by_photo = list[Facts](), defaultdict[Path, list[Facts]](list)
    for record in records:
        if isinstance(record, Flaw):
            rows.append({"id": None, "image": None, "question": None, "reason": str(record)})
            continue
        rows.append(row := {"id": record.id, "image": record.image, "question": record.text})
        try:
            require_words(record.text)
            by_photo[_photo(record.image, path.parent)].append(row)
        except RegionfeatError as error:
            row["reason"] = str(error)
    if by_photo:
        _answer(run, by_photo, options)
    answers, failed = [row for row in rows if "answer" in row], [row for row in rows if "reason" in row]
    if not answers:
        raise RegionfeatError(f"no row of {path} could be answered. The first: {failure_in_words(failed[0])}")
    if file:
        written = [{**row, "prediction": row.get("answer")} for row in rows]
        write_result_table(file, _SCHEMA, [pa.Table.from_pylist(written, _SCHEMA)])
    return {"answers": answers, "failed": failed}


def failure_in_words(row: Facts) -> str:
    return f"{row['image']} (id {row['id']}): {row['reason']}" if row["image"] else row["reason"]


def _read(path: Path, columns: Mapping[str, str]) -> list[Annotation | Flaw]:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise SettingError(f'{path} is a photo; follow it with a question, such as "What is on the table?"')
    table = Table(path, columns)
    if table.task != "answering":
        raise RegionfeatError(f"{path} has no column of questions; name it with --column question=NAME")
    records = table.split(WHOLE).read()
    return [record for record in records if not (isinstance(record, Flaw) and record.problem == UNANSWERED)]


def _predictions_file(given: str | os.PathLike[str], table: Path, overwrite: bool) -> Path:
    if not is_table(Path(given)):
        raise SettingError("--predictions takes FILE.csv or FILE.parquet here; --json prints JSON")
    if os.path.exists(given) and table.samefile(given):
        raise SettingError(f"{given} is the table of questions; choose another name for --predictions")
    return new_file_path(given, "predictions", overwrite)


def _photo(reference: str, folder: Path) -> Path:
    """One path for each file, however the rows spell it."""
    found = {path.resolve() for path in (folder / reference, Path(reference)) if os.path.exists(path)}
    if not found:
        raise UnreadableImageError("there is no such file, from the table's folder or the working one")
    if len(found) > 1:
        raise UnreadableImageError(
            "the table's folder and the working one each have such a file; work from the folder that is meant"
        )
    return found.pop()


def _answer(run: str | os.PathLike[str], by_photo: Mapping[Path, list[Facts]], options: Mapping[str, Any]) -> None:
    """Adds a reply's facts to each row, or a `reason`."""
    from regionfeat.prediction.predictor import load_run  # Here, so that a mistaken call is refused before torch loads.

    predictor = load_run(run, task="answering", **options)
    outcomes = progress(predictor.outcomes(by_photo), "photos", len(by_photo))
    for (photo, rows), outcome in zip(by_photo.items(), outcomes, strict=True):
        if isinstance(outcome, UnreadableImageError):
            results = [{"reason": str(outcome)}] * len(rows)
        else:
            results = [
                reply.facts() for reply in predictor.ask_extracted(photo, outcome, [r["question"] for r in rows])
            ]
        for row, result in zip(rows, results, strict=True):
            row.update(result)
