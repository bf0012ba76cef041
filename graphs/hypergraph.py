"""Directed graphs of words, and the random walks on them that are HAN's hyperedges (Kim et al. 2020)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from regionfeat.data.regions import SceneGraph

# A node starts walks in proportion to its out-degree plus a quarter, so that a leaf or a lone object can start one too.
_START_TICKETS_PER_EDGE = 4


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


def sample_hyperedges(graphs: Sequence[WordGraph], walks: int, length: int) -> pa.ListArray:
    """For each graph, `walks` node sequences of at most `length` nodes; a walk stops early at a dead end.

    All graphs are walked at once, as one. Each is its own seed, so its walks depend on no other and on no process.
    """
    sizes = np.array([len(graph.nodes) for graph in graphs], np.int64)
    firsts = sizes.cumsum() - sizes
    ends = itertools.chain.from_iterable(edge for graph in graphs for edge in graph.edges)
    edges = np.fromiter(ends, np.int64).reshape(-1, 2) + firsts.repeat([len(graph.edges) for graph in graphs])[:, None]
    degrees = np.bincount(edges[:, 0], minlength=sizes.sum())
    successors, first_successor = edges[np.argsort(edges[:, 0], kind="stable"), 1], degrees.cumsum() - degrees
    # Walks of one node are the baseline without structure, so degrees must not shape them either.
    tickets_per_edge = _START_TICKETS_PER_EDGE if length > 1 else 0
    owners = np.arange(len(degrees)).repeat(1 + degrees * tickets_per_edge)

    counts = np.where(sizes > 0, walks, 0)
    seeds = np.array([xxhash.xxh3_64_intdigest(repr(tuple(graph)).encode()) for graph in graphs], np.uint64)
    states = (seeds[sizes > 0, None] + np.arange(walks, dtype=np.uint64) * np.uint64(length)).ravel()  # (all walks,)
    low, high = (owners.searchsorted(node).repeat(counts) for node in (firsts, firsts + sizes))
    nodes, going = owners[low + _draw(states, high - low)], np.arange(len(states))
    steps, origins = np.full((len(states), length), -1, np.int16), firsts.repeat(counts)
    for step in range(length):
        steps[going, step] = nodes - origins[going]
        going, nodes = going[degrees[nodes] > 0], nodes[degrees[nodes] > 0]
        nodes = successors[first_successor[nodes] + _draw(states[going] + np.uint64(step + 1), degrees[nodes])]
    return _lists(counts, _lists((steps >= 0).sum(axis=1), steps[steps >= 0]))


def _draw(states: NDArray[np.uint64], choices: NDArray[np.int64]) -> NDArray[np.int64]:
    """A number below `choices` for each state, by SplitMix64 (Steele et al. 2014)."""
    mixed = states * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(1)).astype(np.int64) % choices


def _lists(lengths: NDArray[np.int64], values: object) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]).astype(np.int32), values)
