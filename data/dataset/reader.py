"""A prepared split: its tables, and reading them. It points at its store and holds no features."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regionfeat.data.annotations.records import UNITS
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.locations import follow_reference, location
from regionfeat.data.io.tables import read_table, write_table
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import DATASET, STORE, kind_name, require_no_lost_manifest
from regionfeat.data.manifests.schemas import DatasetManifest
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


def dataset_gaps(manifest: DatasetManifest) -> list[str]:
    """Why the dataset holds less than was asked for, if it does."""
    gaps = list(manifest.partial)
    if left_out := manifest.annotations.without_image:
        counts = f"{left_out:,} of {left_out + manifest.rows.examples:,} {UNITS[manifest.task]}s"
        gaps.append(f"{counts} were left out, since their images are not in the store")
    return gaps


class Dataset:
    """Tables come as pyarrow tables; `to_pylist()` makes rows of them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = location(path)
        self.manifest = DATASET.read_complete(self.path)
        self.task, self.format, self.match = self.manifest.task, self.manifest.annotations.format, self.manifest.match
        self.tokeniser = self.manifest.preparation.tokeniser
        self.gaps = dataset_gaps(self.manifest)

    def __len__(self) -> int:
        return self.manifest.rows.examples

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {len(self):,} examples)"

    def examples(self, columns: Sequence[str] = tuple(EXAMPLE_SCHEMA.names)) -> pa.Table:
        """A row per question or caption, in the annotations' order."""
        numbered = list(dict.fromkeys(["number", *columns]))
        return self._read(EXAMPLES, self.manifest.parts.examples, len(self), numbered).sort_by("number").select(columns)

    def images(self, columns: Sequence[str] = tuple(IMAGE_SCHEMA.names)) -> pa.Table:
        """A row per image that has an example, with its flattened scene graph."""
        return self._read(IMAGES, self.manifest.parts.images, self.manifest.rows.images, columns)

    def has_answers(self) -> bool:
        """Whether there are answers, or captions, to learn from and score against. A test server's split has none."""
        return self.manifest.annotations.answered

    def scored(self) -> NDArray[np.bool_]:
        """Which questions count towards a score."""
        counted: NDArray[np.bool_] = self.examples(["scored"])["scored"].to_numpy()
        if not counted.any():
            raise RegionfeatError(f"{self.path} has none of GQA's balanced questions, and only those are scored")
        return counted

    def digest(self) -> str:
        """Equal for datasets with the same questions, images and preparation, wherever they are."""
        return self.manifest.id

    def word_vectors(self) -> WordVectors | None:
        """Vectors for those of the dataset's words that have one."""
        if self.manifest.preparation.vectors is None:
            return None
        table = read_table(self.path / _VECTORS)
        rows = table["vector"].combine_chunks()
        return WordVectors(table["word"].to_pylist(), rows.flatten().to_numpy().reshape(-1, rows.type.list_size))

    @cached_property
    def store(self) -> Store:
        """The store, if it still holds the very regions that this dataset was prepared on."""
        folder = follow_reference(self.manifest.store, self.path)
        if kind_name(folder) != STORE.name:
            require_no_lost_manifest(folder)
            raise RegionfeatError(
                f"{self.path} needs its store at {folder}. Move the two together, or run `regionfeat prepare` again"
            )
        store = Store(folder)
        ours, theirs = self.manifest.fingerprint, store.manifest.fingerprint
        if ours.name != theirs.name:
            require_same(ours, theirs, f"{self.path} is stale, as its store was replaced", _PREPARE_AGAIN)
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

    def files(self) -> list[Path]:
        parts = self.manifest.parts
        tables = self._parts(EXAMPLES, parts.examples) + self._parts(IMAGES, parts.images)
        return [*tables, self.path / _VECTORS] if self.manifest.preparation.vectors else tables

    def _parts(self, table: str, count: int) -> list[Path]:
        return [part_path(self.path, table, part) for part in range(count)]

    def _read(self, table: str, parts: int, rows: int, columns: Sequence[str]) -> pa.Table:
        joined = pa.concat_tables(read_table(path, columns) for path in self._parts(table, parts))
        if len(joined) != rows:
            raise DamagedError(self.path / table, "has the wrong number of rows", "prepare it again with --overwrite")
        return joined


_PREPARE_AGAIN = "Run `regionfeat prepare` again with --overwrite"


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a prepared dataset for reading, by its path or URL."""
    return Dataset(path)
