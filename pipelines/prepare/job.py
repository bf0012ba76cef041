"""The worker's side of `prepare`: a part's examples or images in, one Parquet file out."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.dataset.reader import EXAMPLE_SCHEMA, EXAMPLES, IMAGE_SCHEMA, IMAGES, part_path
from regionfeat.data.io.tables import write_table
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import decode_scene_graph
from regionfeat.graphs.columns import analyse_scenes, analyse_sentences
from regionfeat.graphs.parsing import Parser
from regionfeat.pipelines.runners.job import Job, Outcome


class DatasetPart(NamedTuple):
    """The input of one file.

    For examples, `rows` has the columns up to `words`. For images it has `image`,
    `known_as`, and an `annotated` scene graph record that is null where the store's graph serves.
    """

    table: str
    number: int
    rows: pa.Table


class Tools:
    """What a worker needs, each loaded when first used."""

    def __init__(self, store: Path, parser: str | None) -> None:
        self._store, self._parser = store, parser

    @cached_property
    def store(self) -> Store:
        return Store(self._store)

    @cached_property
    def parser(self) -> Parser | None:
        return Parser(self._parser) if self._parser else None


class PrepareJob(Job[Tools, DatasetPart]):
    most_units_sent = 100

    def __init__(self, dataset: Path, store: Path, parser: str | None, walks: int, walk_length: int) -> None:
        super().__init__()
        self.dataset, self.store, self.parser = dataset, store, parser
        self.walks, self.walk_length = walks, walk_length

    def load_model(self) -> Tools:
        return Tools(self.store, self.parser)

    def work(self, model: Tools, unit: DatasetPart) -> Outcome:
        table = self._examples(unit.rows, model.parser) if unit.table == EXAMPLES else self._images(unit.rows, model)
        write_table(part_path(self.dataset, unit.table, unit.number), table)
        return Outcome(len(table))

    def items_written(self) -> int:
        return sum(len(list((self.dataset / table).glob("*.parquet"))) for table in (EXAMPLES, IMAGES))

    def _examples(self, rows: pa.Table, parser: Parser | None) -> pa.Table:
        if parser is None:
            unparsed = [pa.nulls(len(rows), field.type) for field in list(EXAMPLE_SCHEMA)[rows.num_columns :]]
            return pa.table(rows.columns + unparsed, schema=EXAMPLE_SCHEMA)
        sentences = pc.binary_join(rows["words"], " ").combine_chunks().dictionary_encode()  # each is parsed once
        distinct = [sentence.split() for sentence in sentences.dictionary.to_pylist()]
        text = analyse_sentences(distinct, parser, self.walks, self.walk_length).take(sentences.indices)
        return pa.table(rows.drop_columns("words").columns + text.columns, schema=EXAMPLE_SCHEMA)

    def _images(self, rows: pa.Table, tools: Tools) -> pa.Table:
        image_ids = rows["image"].to_pylist()
        tools.store.fetch(rows["image"].filter(rows["annotated"].is_null()).to_pylist(), regions=False)
        scenes = (
            tools.store.scene_graph(image_id) if annotated is None else decode_scene_graph(annotated)
            for image_id, annotated in zip(image_ids, rows["annotated"].to_pylist(), strict=True)
        )
        checksums = zip(*map(tools.store.checksums, image_ids), strict=True)
        graphs = analyse_scenes(scenes, self.walks, self.walk_length)
        return pa.table([image_ids, rows["known_as"], *checksums, *graphs.columns], schema=IMAGE_SCHEMA)
