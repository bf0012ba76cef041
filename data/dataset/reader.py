"""A prepared split: its tables, and reading them. It points at its store and holds no features."""

import os
import sys
from collections.abc import Iterator, Sequence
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
from regionfeat.data.regions import SceneGraph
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
        "credits": pa.list_(pa.float32()),  # what each answer earns; null where VQA's rule says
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


def _with_credits(part: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Version 1 has no such column."""
    if "credits" in columns and "credits" not in part.column_names:
        part = part.append_column("credits", pa.nulls(len(part), EXAMPLE_SCHEMA.field("credits").type))
    return part


def write_vectors(dataset: Path, vectors: WordVectors) -> None:
    rows = pa.FixedSizeListArray.from_arrays(vectors.vectors.reshape(-1), vectors.vectors.shape[1])
    write_table(dataset / _VECTORS, pa.table({"word": pa.array(vectors.words, pa.string()), "vector": rows}))


def dataset_gaps(manifest: DatasetManifest) -> list[str]:
    """Why the dataset holds less than was asked for, if it does."""
    gaps = list(manifest.partial)
    if left_out := manifest.annotations.without_image:
        counts = f"{left_out:,} of {left_out + manifest.rows.examples:,} {UNITS[manifest.task]}s"
        gaps.append(f"{counts} were left out, since their images are not in the store")
    if flawed := manifest.annotations.flawed:
        gaps.append(f"{flawed:,} of the annotations' records were left out, as broken or unanswered")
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

    def examples(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row per question or caption, in the annotations' order. `credits` is left out unless it has some."""
        return pa.concat_tables(self.example_blocks(columns))

    def example_blocks(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The same, up to half a million rows at a time."""
        if columns is None:
            columns = [
                name for name in EXAMPLE_SCHEMA.names if name != "credits" or self.manifest.annotations.soft_labels
            ]
        numbered, held, rows, highest = list(dict.fromkeys(["number", *columns])), list[pa.Table](), 0, -1
        for path in self._parts(EXAMPLES, self.manifest.parts.examples):
            held.append(part := _with_credits(read_table(path, numbered), numbered))
            rows, highest = rows + len(part), max(highest, pc.max(part["number"]).as_py())
            if highest + 1 == rows:  # Parts are in another order, but only within a block.
                block, held = pa.concat_tables(held), []
                yield block.select(columns).take(pc.sort_indices(block["number"]))
        if held or rows != len(self):
            raise DamagedError(
                self.path / EXAMPLES, "has the wrong number of rows", "prepare it again with --overwrite"
            )

    def image_of_each_example(self) -> list[str]:
        """With one string for all of an image's examples."""
        return [sys.intern(image) for block in self.example_blocks(["image"]) for image in block["image"].to_pylist()]

    def images(self, columns: Sequence[str] = tuple(IMAGE_SCHEMA.names)) -> pa.Table:
        """A row per image that has an example, with its flattened scene graph.

        A node's number is not its region's row. That is in `node_rows`, a column that comes only when it is named.
        """
        if "node_rows" in columns:
            stored = self.images([name for name in dict.fromkeys(["nodes", *columns]) if name != "node_rows"])
            return stored.append_column("node_rows", self._node_rows(stored["nodes"])).select(columns)
        table = pa.concat_tables(read_table(path, columns) for path in self._parts(IMAGES, self.manifest.parts.images))
        if len(table) != self.manifest.rows.images:
            raise DamagedError(self.path / IMAGES, "has the wrong number of rows", "prepare it again with --overwrite")
        return table

    def _node_rows(self, nodes: pa.ChunkedArray) -> pa.Array:
        """Objects come first. An attribute or a relation gets null, since -1 would index the last region."""
        rows = ([thing.row for thing in graph.objects] if graph else [] for graph in self.region_graphs())
        counts = pc.list_value_length(nodes).to_pylist()
        padded = (some + [None] * (count - len(some)) for some, count in zip(rows, counts, strict=True))
        return pa.array(padded, pa.list_(pa.int32()))

    def has_annotated_graphs(self) -> bool:
        """Whether its scene graphs are people's, whose objects are not the store's regions."""
        return "annotated" in (self.manifest.preparation.scene_graphs or "")

    def region_graphs(self) -> Iterator[SceneGraph | None]:
        """For each row of `images`, the store's scene graph that it was flattened from."""
        if self.has_annotated_graphs():
            raise RegionfeatError(
                f"the scene graphs of {self.path} are annotated, so their nodes are not regions and have no rows; "
                "prepare it without --scene-graphs for those that do"
            )
        self.require_current(self.store, "graph_checksum")
        image_ids = self.images(["image"])["image"].to_pylist()
        self.store.fetch(image_ids, regions=False)
        return map(self.store.scene_graph, image_ids)

    def has_answers(self) -> bool:
        """Whether there are answers, or captions, to learn from and score against. A test server's split has none."""
        return self.manifest.annotations.answered

    def scored(self) -> NDArray[np.bool_]:
        """Which questions count towards a score."""
        counted: NDArray[np.bool_] = self.examples(["scored"])["scored"].to_numpy()
        if not counted.any():
            raise RegionfeatError(
                f"{self.path} has none of the questions that its data set scores, such as GQA's balanced questions"
            )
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
        # An image with no scene graph has null in the store's index, and 0 here.
        changed = images["image"].filter(pc.not_equal(stored.fill_null(0), images[checksum]))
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


_PREPARE_AGAIN = "Run `regionfeat prepare` again with --overwrite"


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a prepared dataset for reading, by its path or URL."""
    return Dataset(path)
