"""A prepared split: its tables, and reading them. It points at its store and holds no features."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.annotations.records import UNITS, Task
from regionfeat.data.dataset.answers import Match
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import digest
from regionfeat.data.io.tables import read_table, write_table
from regionfeat.data.manifests.fingerprint import features_name, require_same
from regionfeat.data.manifests.folders import DATASET, STORE, kind_name
from regionfeat.data.store.reader import Store

EXAMPLES = "examples"
IMAGES = "images"
_VECTORS = "vectors.parquet"

_WORDS = pa.list_(pa.string())
_NODE_LISTS = pa.list_(pa.list_(pa.int16()))

EXAMPLE_SCHEMA = pa.schema(
    {
        "number": pa.int64(),  # position in the annotations
        "id": pa.string(),
        "image": pa.string(),
        "text": pa.string(),
        "answers": _WORDS,
        "main_answer": pa.string(),
        "answer_type": pa.string(),
        "question_type": pa.string(),
        "scored": pa.bool_(),
        "words": _WORDS,
        "heads": pa.list_(pa.int16()),  # a root is its own head; this and the next two are null with no parser
        "dependencies": _WORDS,
        "hyperedges": _NODE_LISTS,
    }
)
IMAGE_SCHEMA = pa.schema(
    {
        "image": pa.string(),
        "known_as": _WORDS,  # see overlap.py
        "checksum": pa.uint64(),
        "graph_checksum": pa.uint64(),
        "nodes": _WORDS,
        "edges": _NODE_LISTS,
        "hyperedges": _NODE_LISTS,
    }
)


class WordVectors(NamedTuple):
    words: list[str]
    vectors: NDArray[np.float32]  # (words, width)


def part_path(dataset: Path, table: str, part: int) -> Path:
    return dataset / table / f"part-{part:05}.parquet"


def write_vectors(dataset: Path, vectors: WordVectors) -> None:
    rows = pa.FixedSizeListArray.from_arrays(vectors.vectors.reshape(-1), vectors.vectors.shape[1])
    write_table(dataset / _VECTORS, pa.table({"word": pa.array(vectors.words, pa.string()), "vector": rows}))


def match_of(manifest: Mapping[str, Any]) -> Match:
    """Version 1 matched every data set's answers as VQA does."""
    return manifest.get("match", "vqa")


def tokeniser_of(manifest: Mapping[str, Any]) -> int:
    return manifest["preparation"].get("tokeniser", 1)


def dataset_gaps(manifest: Mapping[str, Any]) -> list[str]:
    """Why the dataset holds less than was asked for, if it does."""
    gaps = list(manifest.get("partial", []))
    if left_out := manifest["annotations"]["without_image"]:
        counts = f"{left_out:,} of {left_out + manifest['rows'][EXAMPLES]:,} {UNITS[manifest['task']]}s"
        gaps.append(f"{counts} were left out, since their images are not in the store")
    return gaps


class Dataset:
    """Tables come as pyarrow tables; `to_pylist()` makes rows of them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = DATASET.read_manifest(self.path)
        if not self.manifest["complete"]:
            raise RegionfeatError(f"{self.path} is not finished; run the same `regionfeat prepare` again")
        self.task: Task = self.manifest["task"]
        self.format: str = self.manifest["annotations"]["format"]
        self.match, self.tokeniser = match_of(self.manifest), tokeniser_of(self.manifest)
        self.gaps = dataset_gaps(self.manifest)

    def __len__(self) -> int:
        return int(self.manifest["rows"][EXAMPLES])

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {len(self):,} examples)"

    def examples(self, columns: Sequence[str] = tuple(EXAMPLE_SCHEMA.names)) -> pa.Table:
        """A row per question or caption, in the annotations' order."""
        return self._read(EXAMPLES, list({"number": None, **dict.fromkeys(columns)})).sort_by("number").select(columns)

    def images(self, columns: Sequence[str] = tuple(IMAGE_SCHEMA.names)) -> pa.Table:
        """A row per image that has an example, with its flattened scene graph."""
        return self._read(IMAGES, columns)

    def has_answers(self) -> bool:
        """Whether there are answers, or captions, to learn from and score against. A test server's split has none."""
        return bool(self.manifest["annotations"]["answered"])

    def scored(self) -> NDArray[np.bool_]:
        """Which questions count towards a score."""
        counted: NDArray[np.bool_] = self.examples(["scored"])["scored"].to_numpy()
        if not counted.any():
            raise RegionfeatError(f"{self.path} has none of GQA's balanced questions, and only those are scored")
        return counted

    def digest(self) -> str:
        """Equal for datasets with the same questions, images and preparation, wherever they are."""
        return digest({name: value for name, value in self.manifest.items() if name != "store"})

    def word_vectors(self) -> WordVectors | None:
        """Vectors for those of the dataset's words that have one."""
        if self.manifest["preparation"]["vectors"] is None:
            return None
        table = read_table(self.path / _VECTORS)
        rows = table["vector"].combine_chunks()
        return WordVectors(table["word"].to_pylist(), rows.flatten().to_numpy().reshape(-1, rows.type.list_size))

    @cached_property
    def store(self) -> Store:
        """The store, if it still holds the very regions that this dataset was prepared on."""
        location = self.path.resolve() / self.manifest["store"]
        if kind_name(location) != STORE.name:
            raise RegionfeatError(
                f"{self.path} needs its store at {os.path.normpath(location)}. "
                "Move the two together, or run `regionfeat prepare` again"
            )
        store = Store(location)
        fingerprints = self.manifest["fingerprint"], store.manifest["fingerprint"]
        if len(set(map(features_name, fingerprints))) > 1:
            require_same(*fingerprints, f"{self.path} is stale, as its store was replaced", _PREPARE_AGAIN)
        self.require_current(store, "checksum")
        return store

    def require_current(self, store: Store, checksum: str) -> None:
        """Refuse if the column named `checksum` has changed in the store for any of the dataset's images."""
        images = self.images(["image", checksum])
        stored = store.index[checksum].take(pc.index_in(images["image"], store.index["id"].combine_chunks()))
        changed = images["image"].filter(pc.not_equal(stored, images[checksum]).fill_null(True))
        if len(changed):
            raise RegionfeatError(
                f"{self.path} is stale: {len(changed):,} of its images, such as {changed[0]}, "
                f"have changed or left the store. {_PREPARE_AGAIN}"
            )

    def damaged_files(self) -> Iterator[DamagedError]:
        """Read every file, and yield the error of each that is damaged."""
        paths = [
            part_path(self.path, table, n) for table, count in self.manifest["parts"].items() for n in range(count)
        ]
        for path in paths + [self.path / _VECTORS] * bool(self.manifest["preparation"]["vectors"]):
            try:
                read_table(path)
            except DamagedError as error:
                yield error

    def _read(self, table: str, columns: Sequence[str]) -> pa.Table:
        parts = range(self.manifest["parts"][table])
        rows = pa.concat_tables(read_table(part_path(self.path, table, part), columns) for part in parts)
        if len(rows) != self.manifest["rows"][table]:
            raise DamagedError(self.path / table, "has the wrong number of rows", "prepare it again with --overwrite")
        return rows


_PREPARE_AGAIN = "Run `regionfeat prepare` again with --overwrite"


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a prepared dataset for reading."""
    return Dataset(path)
