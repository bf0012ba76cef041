"""A dataset's graphs and hyperedges as padded tensors."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.words import tokenise
from regionfeat.train.batch import PADDING, Graphs
from regionfeat.train.inputs.image_source import ImageSource
from regionfeat.train.inputs.vocabulary import Vocabulary

_WORDS_PER_NODE = 4


def question_graphs(words: Tensor, heads: pa.Array, hyperedges: pa.Array) -> Graphs:
    """Words that were cut from the end of `words`, (B, T), leave the edges and hyperedges too."""
    graph, dependent, head = _unnest(heads)
    real = (dependent != head) & (np.maximum(dependent, head) < words.shape[1])
    edges = torch.from_numpy(np.stack([graph, head, dependent], axis=1)[real])
    return Graphs(words[:, :, None], edges, *_members(hyperedges, words.shape[1]))


def no_graphs(count: int) -> Graphs:
    """What a blind head sees."""
    nothing = torch.zeros(count, 1, 1)
    return Graphs(nothing.long(), torch.zeros(0, 3).long(), nothing, torch.ones(count, 1, dtype=torch.bool))


def node_words(datasets: Sequence[Dataset]) -> set[str]:
    """Every word in the datasets' scene graphs."""
    names = (pc.list_flatten(dataset.images(["nodes"])["nodes"]).unique().to_pylist() for dataset in datasets)
    return {word for column in names for name in column for word in tokenise(name, datasets[0].tokeniser)}


def label_words(datasets: Sequence[Dataset], tokeniser: int) -> set[str]:
    """Every word in the names of their stores' objects."""
    return {word for dataset in datasets for name in dataset.store.labels.objects for word in tokenise(name, tokeniser)}


class SceneGraphs:
    """The scene graphs of the datasets' images, a row each, in the order of their `images` tables."""

    def __init__(self, datasets: Sequence[ImageSource], vocabulary: Vocabulary) -> None:
        table = pa.concat_tables(dataset.images(["nodes", "edges", "hyperedges"]) for dataset in datasets)
        nodes = table["nodes"].combine_chunks()
        names = nodes.flatten().dictionary_encode()
        self._name_words = vocabulary.number_names(names.dictionary.to_pylist(), _WORDS_PER_NODE)
        self._nodes = pa.ListArray.from_arrays(nodes.offsets, names.indices)
        self._edges, self._hyperedges = table["edges"].combine_chunks(), table["hyperedges"].combine_chunks()

    def take(self, rows: NDArray[np.int64]) -> Graphs:
        graph, node, name = _unnest(self._nodes.take(rows))
        count = int(node.max(initial=0)) + 1
        words = np.full((len(rows), count, _WORDS_PER_NODE), PADDING, np.int64)
        words[graph, node] = self._name_words[name]

        edges = self._edges.take(rows)
        ends = edges.flatten().flatten().to_numpy().reshape(-1, 2)
        triples = torch.from_numpy(np.column_stack([pc.list_parent_indices(edges).to_numpy(), ends]))
        return Graphs(torch.from_numpy(words), triples, *_members(self._hyperedges.take(rows), count))


def _members(hyperedges: pa.Array, nodes: int) -> tuple[Tensor, Tensor]:
    graph, walk = _positions(hyperedges)
    visit_of, _, node = _unnest(hyperedges.flatten())
    visits = _counts((len(hyperedges), int(walk.max(initial=0)) + 1, nodes), graph[visit_of], walk[visit_of], node)
    totals = visits.sum(dim=2, keepdim=True)
    mask = totals[..., 0] > 0
    mask[:, 0] |= ~mask.any(dim=1)
    return visits / totals.clamp(min=1), mask


def _positions(lists: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each item, which list it is in and where."""
    parents = pc.list_parent_indices(lists).to_numpy()
    return parents, np.arange(len(parents)) - np.searchsorted(parents, parents)


def _unnest(lists: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    return *_positions(lists), lists.flatten().to_numpy().astype(np.int64)


def _counts(shape: tuple[int, int, int], *indices: NDArray[np.int64]) -> Tensor:
    """How often each position occurs. Those outside `shape` are dropped."""
    inside = np.all([index < size for index, size in zip(indices, shape, strict=True)], axis=0)
    flat = np.ravel_multi_index([index[inside] for index in indices], shape)
    return torch.from_numpy(np.bincount(flat, minlength=int(np.prod(shape))).astype(np.float32)).view(shape)
