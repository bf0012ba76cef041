"""What `--predictions` writes: a test server's JSON, or a table for error analysis."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.io.files import replacing
from regionfeat.data.io.result_tables import is_table, write_result_table
from regionfeat.train.answering.prediction import Predictions
from regionfeat.train.scoring.accuracy import answer_scores

_TEXTS = pa.list_(pa.string())
_ANSWER_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "image": pa.string(),
        "question": pa.string(),
        "prediction": pa.string(),
        "probability": pa.float64(),
        "answers": _TEXTS,
        "credit": pa.float64(),
    }
)
_CAPTION_SCHEMA = pa.schema(
    {"image": pa.string(), "prediction": pa.string(), "references": _TEXTS, "cider": pa.float64()}
)


def write_answers(path: Path, dataset: Dataset, predictions: Predictions) -> None:
    """There is a prediction for each of the dataset's questions."""
    if is_table(path):
        write_result_table(path, _ANSWER_SCHEMA, _answer_blocks(dataset, predictions))
    else:
        _write_for_server(path, dataset, predictions.answers)


def write_caption_table(
    path: Path, dataset: Dataset, captions: dict[str, str], ciders: NDArray[np.float64] | None
) -> None:
    """`captions` goes by image id, and `ciders` are in its order."""
    written = defaultdict(list)
    for block in dataset.example_blocks(["image", "text"]):
        for image, text in zip(block["image"].to_pylist(), block["text"].to_pylist(), strict=True):
            if text:  # which a test server's image lacks
                written[image].append(text)
    scores = pa.nulls(len(captions)) if ciders is None else ciders
    columns = [list(captions), list(captions.values()), [written[image] for image in captions], scores]
    write_result_table(path, _CAPTION_SCHEMA, [pa.table(columns, schema=_CAPTION_SCHEMA)])


def _answer_blocks(dataset: Dataset, predictions: Predictions) -> Iterator[pa.Table]:
    """A question that is not scored has no credit, so that the column's mean is the accuracy."""
    start = 0
    for block in dataset.example_blocks(["id", "image", "text", "answers", "credits", "scored"]):
        rows = slice(start, start + len(block))
        answers, unscored = predictions.answers[rows], ~(block["scored"].to_numpy() & dataset.has_answers())
        credits = pa.array(answer_scores(answers, block, dataset.format, dataset.match), mask=unscored)
        asked = [block["id"], block["image"], block["text"]]
        yield pa.table(
            [*asked, answers, predictions.probabilities[rows], block["answers"], credits], schema=_ANSWER_SCHEMA
        )
        start = rows.stop


def _write_for_server(path: Path, dataset: Dataset, answers: Sequence[str]) -> None:
    ids = (key for block in dataset.example_blocks(["id"]) for key in block["id"].to_pylist())
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for number, (key, answer) in enumerate(zip(ids, answers, strict=True)):
            file.write((", " if number else "[") + json.dumps(_prediction(key, answer, dataset.format)))
        file.write("]")


def _prediction(key: str, answer: str, format: str) -> dict[str, str | int]:
    if format == "gqa":
        return {"questionId": key, "prediction": answer}
    # VQA's layout. Its server wants integers, but an id such as "007" must keep its spelling.
    return {"question_id": int(key) if re.fullmatch(r"0|[1-9][0-9]{0,99}", key) else key, "answer": answer}
