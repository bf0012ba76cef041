"""Directed graphs of words, and the random walks on them that are HAN's hyperedges (Kim et al. 2020)."""

import bisect
import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.data.regions import SceneGraph

# Added to every out-degree, so that a leaf or a lone object can start a walk too.
START_SMOOTHING = 0.25


class WordGraph(NamedTuple):
    nodes: list[str]
    edges: list[tuple[int, int]]


def flatten_scene_graph(graph: SceneGraph) -> WordGraph:
    """Attributes and relations become nodes too: object -> attribute, and subject -> relation -> object."""
    nodes = [thing.name for thing in graph.objects]
    node_of_row = {thing.row: node for node, thing in enumerate(graph.objects)}
    edges = []
    for thing in graph.objects:
        for attribute in thing.attributes:
            edges.append((node_of_row[thing.row], len(nodes)))
            nodes.append(attribute)
    for relation in graph.relations:
        edges += [(node_of_row[relation.subject], len(nodes)), (len(nodes), node_of_row[relation.object])]
        nodes.append(relation.predicate)
    return WordGraph(nodes, edges)


def dependency_graph(words: Sequence[str], heads: Sequence[int]) -> WordGraph:
    """Edges run from a head to its dependents."""
    return WordGraph(list(words), [(head, word) for word, head in enumerate(heads) if head != word])


def sample_hyperedges(graph: WordGraph, walks: int, length: int) -> list[list[int]]:
    """`walks` node sequences of at most `length` nodes; a walk stops early at a dead end.

    The graph itself is the seed, so a record's walks depend on no other record and on no process.
    """
    if not graph.nodes:
        return []
    uniform = random.Random(repr(tuple(graph))).random  # the one method whose sequence Python promises to keep
    successors: list[list[int]] = [[] for _ in graph.nodes]
    for source, target in graph.edges:
        successors[source].append(target)
    # Walks of one node are the baseline without structure, so degrees must not shape them either.
    weights = list(itertools.accumulate(len(out) * (length > 1) + START_SMOOTHING for out in successors))

    hyperedges = []
    for _ in range(walks):
        walk = [bisect.bisect(weights, uniform() * weights[-1], hi=len(weights) - 1)]
        while len(walk) < length and (out := successors[walk[-1]]):
            walk.append(out[int(uniform() * len(out))])
        hyperedges.append(walk)
    return hyperedges
