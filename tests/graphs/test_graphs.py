import itertools
from collections import Counter

import numpy as np
import pytest

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Regions, Relation, SceneGraph, SceneObject
from regionfeat.graphs.glove import read_glove
from regionfeat.graphs.hypergraph import WordGraph, dependency_graph, flatten_scene_graph, sample_hyperedges
from regionfeat.graphs.scene import geometric_scene_graph
from tests.builders import make_regions


@pytest.mark.parametrize(
    ("small", "predicate"),
    [
        ((120, 120, 160, 160), "in"),
        ((40, 130, 90, 170), "left of"),
        ((210, 130, 260, 170), "right of"),
        ((130, 40, 170, 95), "above"),
        ((130, 190, 170, 260), "below"),
        ((101, 101, 199, 199), None),  # the same thing, found twice
    ],
)
def test_a_smaller_box_is_placed_against_a_larger(small, predicate):
    boxes = np.array([(100, 100, 200, 200), small], np.float32)
    graph = geometric_scene_graph(Regions("x", 300, 300, np.zeros((2, 1)), boxes), 0.2)
    assert [relation[:3] for relation in graph.relations] == ([(1, predicate, 0)] if predicate else [])


@pytest.mark.parametrize("seed", range(20))
def test_scene_graphs_are_short_ranked_and_confident(seed):
    regions = make_regions("x", seed, count=1 + 5 * seed)
    graph = geometric_scene_graph(regions, 0.5)
    rows = [thing.row for thing in graph.objects]
    assert graph.source == "geometric"
    assert rows == np.flatnonzero(regions.scores >= 0.5).tolist()
    for row, name, attributes in graph.objects:
        assert name == regions.objects[row]
        assert attributes == ((regions.attributes[row],) if regions.attribute_scores[row] >= 0.2 else ())
    scores = [relation.score for relation in graph.relations]
    assert scores == sorted(scores, reverse=True)
    pairs = {frozenset((relation.subject, relation.object)) for relation in graph.relations}
    assert len(pairs) == len(scores) <= 20
    assert all(len(pair) == 2 and pair <= set(rows) for pair in pairs)


def test_flattening_makes_nodes_of_attributes_and_relations():
    objects = (SceneObject(2, "cat", ("red",)), SceneObject(5, "mat", ()))
    nodes, edges = flatten_scene_graph(SceneGraph("geometric", objects, (Relation(2, "above", 5, 1.0),)))
    assert {(nodes[a], nodes[b]) for a, b in edges} == {("cat", "red"), ("cat", "above"), ("above", "mat")}


@pytest.mark.parametrize("seed", range(20))
def test_walks_follow_edges_and_stop_only_at_dead_ends(seed):
    graph = flatten_scene_graph(make_regions("x", seed, count=8).scene_graph)
    [walks] = sample_hyperedges([graph], 30, 4).to_pylist()
    assert len(walks) == 30
    others = [flatten_scene_graph(make_regions("y", seed + 1, count=5).scene_graph), WordGraph([], [])]
    assert walks == sample_hyperedges([*others, graph, *others], 30, 4)[2].as_py()
    for walk in walks:
        assert set(itertools.pairwise(walk)) <= set(graph.edges)
        assert len(walk) == 4 or (len(walk) < 4 and all(source != walk[-1] for source, _ in graph.edges))


def test_walks_start_by_out_degree_and_step_uniformly():
    graph = dependency_graph(["the", "cat", "sat", "down"], [1, 2, 2, 2])
    counts = Counter(map(tuple, sample_hyperedges([graph], 20_000, 3)[0].as_py()))
    expected = {(2, 1, 0): 1.125, (2, 3): 1.125, (1, 0): 1.25, (0,): 0.25, (3,): 0.25}
    assert {walk: count / 5000 for walk, count in counts.items()} == pytest.approx(expected, abs=0.05)
    singles = Counter(map(tuple, sample_hyperedges([graph], 20_000, 1)[0].as_py()))
    assert list(singles.values()) == pytest.approx([5000] * 4, rel=0.05)
    assert sample_hyperedges([WordGraph([], [])], 5, 3).to_pylist() == [[]]


def test_glove_files_as_they_come(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_bytes(b"5 2\r\nthe 0 0\r\nCat 9 9\r\n\r\ncat 1 2\r\ndog . . 7 7\r\n\xff 0 0\r\nDog\t3\t-4e-1 \r\n")
    words, vectors = read_glove(path, {"cat", "dog", "emu"})
    assert words == ["cat", "dog"]
    np.testing.assert_allclose(vectors, [[1, 2], [3, -0.4]])
    path.write_text("the 0 0\ncat 1\n")
    with pytest.raises(RegionfeatError, match="line 2"):
        read_glove(path, {"cat"})
