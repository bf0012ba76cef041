"""Dividing joined annotations into the parts of a dataset, a block at a time."""

import json
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.dataset.reader import EXAMPLES, IMAGES
from regionfeat.data.dataset.word_columns import words_of_texts
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.io.files import digest, digest_of_text
from regionfeat.data.manifests.schemas import TableCounts
from regionfeat.data.store.records import decode_scene_graph
from regionfeat.data.store.shards import checksum_of
from regionfeat.pipelines.prepare.job import DatasetPart
from regionfeat.pipelines.prepare.join import Joined

_PART_ROWS = 10_000
_BLOCK_ROWS = 5 * _PART_ROWS  # are in memory together
_PARSED_BLOCK_ROWS = 50 * _PART_ROWS  # More repeats of a question then meet.


class Parts:
    """`graphs` are the annotated scene graphs' records, by image id, if there are any."""

    def __init__(self, joined: Joined, graphs: dict[str, bytes], tokeniser: int, parses: bool) -> None:
        self._joined, self._graphs, self._tokeniser = joined, graphs, tokeniser
        # A dataset of version 1, which alone has that tokeniser, is one block. Any part written again must match.
        self._block_rows = _PARSED_BLOCK_ROWS if parses or tokeniser == 1 else _BLOCK_ROWS
        self.rows = TableCounts(joined.examples, len(joined.known_as))
        self.counts = TableCounts(math.ceil(self.rows.examples / _PART_ROWS), math.ceil(self.rows.images / _PART_ROWS))

    def __iter__(self) -> Iterator[DatasetPart]:
        """Examples are sorted by their words, so that repeats of a question share a part and are parsed once."""
        for number, block in enumerate(self._example_blocks()):
            first = number * self._block_rows
            words = words_of_texts(block["text"], self._joined.source.task, self._tokeniser)
            block = block.drop_columns("naming").add_column(0, "number", [np.arange(first, first + len(block))])
            order = pc.sort_indices(pc.binary_join(words, " "))
            yield from _parts(
                EXAMPLES, block.append_column("words", words).combine_chunks(), order, first // _PART_ROWS
            )
        known_as = self._joined.known_as
        annotated = pa.array(map(self._graphs.get, known_as), pa.large_binary())
        images = pa.table({"image": list(known_as), "known_as": list(known_as.values()), "annotated": annotated})
        yield from _parts(IMAGES, images, pa.array(range(len(images))), 0)

    def words(self) -> set[str]:
        texts = (piece["text"] for piece in self._joined.pieces(["image", "text"]))
        columns = (words_of_texts(column, self._joined.source.task, self._tokeniser) for column in texts)
        asked = {word for column in columns for word in column.flatten().unique().to_pylist()}
        answers = (piece["main_answer"].drop_null().unique() for piece in self._joined.pieces(["image", "main_answer"]))
        distinct = {answer for column in answers for answer in column.to_pylist()}
        return asked | {word for answer in distinct for word in tokenise(answer, self._tokeniser)}

    def digest(self) -> str:
        """Of the rows themselves, by which runs and earlier releases know a dataset. Millions go by their checksum."""
        joined, graphs = self._joined, self._graphs
        if joined.examples > _PARSED_BLOCK_ROWS:
            checksums = list(map(checksum_of, graphs.values()))
            return digest([joined.source.questions.checksum, joined.image_ids, joined.known_as, checksums])
        return digest_of_text(self._as_json())

    def _as_json(self) -> Iterator[str]:
        """The list of the rows, the images' names and their graphs, a piece at a time."""
        opening = "[["
        for piece in filter(len, self._joined.pieces()):
            rows = zip(*piece.to_pydict().values(), strict=True)
            yield opening + json.dumps([row if row[-1] is not None else row[:-1] for row in rows])[1:-1]  # no `credits`
            opening = ", "
        yield f"], {json.dumps(self._joined.known_as, sort_keys=True)}, {{"
        for number, (image_id, record) in enumerate(sorted(self._graphs.items())):
            yield f"{', ' if number else ''}{json.dumps(image_id)}: {json.dumps(decode_scene_graph(record))}"
        yield "}]"

    def _example_blocks(self) -> Iterator[pa.Table]:
        held = None
        for piece in self._joined.pieces():
            held = piece if held is None else pa.concat_tables([held, piece])
            while len(held) >= self._block_rows:
                yield held[: self._block_rows]
                held = held[self._block_rows :]
        if held:
            yield held


def _parts(name: str, table: pa.Table, order: pa.Array, first: int) -> Iterator[DatasetPart]:
    for number, start in enumerate(range(0, len(table), _PART_ROWS), first):
        yield DatasetPart(name, number, table.take(order[start : start + _PART_ROWS]))
