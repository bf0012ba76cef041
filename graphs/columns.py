"""Questions and scene graphs as a dataset's columns. `prepare` and `ask` share it, so that they cannot differ."""

from collections.abc import Iterable

import pyarrow as pa

from regionfeat.data.dataset.reader import EXAMPLE_SCHEMA, IMAGE_SCHEMA
from regionfeat.data.io.tables import table_of
from regionfeat.data.regions import SceneGraph
from regionfeat.graphs.hypergraph import WordGraph, dependency_graph, flatten_scene_graph, sample_hyperedges
from regionfeat.graphs.parsing import Parser

_TEXT_SCHEMA = pa.schema(list(EXAMPLE_SCHEMA)[EXAMPLE_SCHEMA.get_field_index("words") :])
_SCENE_SCHEMA = pa.schema(list(IMAGE_SCHEMA)[IMAGE_SCHEMA.get_field_index("nodes") :])


def analyse_sentences(sentences: list[list[str]], parser: Parser | None, walks: int, walk_length: int) -> pa.Table:
    """The example columns from `words` on."""
    if parser is None:
        return table_of([(words, None, None, None) for words in sentences], _TEXT_SCHEMA)
    heads, dependencies = zip(*parser.parse(sentences), strict=True)
    hyperedges = sample_hyperedges(list(map(dependency_graph, sentences, heads)), walks, walk_length)
    return pa.table([sentences, heads, dependencies, hyperedges], schema=_TEXT_SCHEMA)


def analyse_scenes(scenes: Iterable[SceneGraph | None], walks: int, walk_length: int) -> pa.Table:
    """The image columns from `nodes` on."""
    graphs = [flatten_scene_graph(scene) if scene else WordGraph([], []) for scene in scenes]
    return pa.table([*zip(*graphs, strict=True), sample_hyperedges(graphs, walks, walk_length)], schema=_SCENE_SCHEMA)
