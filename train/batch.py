"""What a head is given."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

PADDING, UNKNOWN, END = 0, 1, 2  # words with fixed numbers


class Graphs(NamedTuple):
    """G graphs of up to N nodes and S hyperedges. A graph with none has one empty hyperedge, to attend to."""

    nodes: Tensor  # (G, N, W), the words of each node's name
    edges: Tensor  # (E, 3): graph, source node and target node
    members: Tensor  # (G, S, N), a node's share in a hyperedge's mean
    mask: Tensor  # (G, S)

    def to(self, device: torch.device) -> "Graphs":
        return Graphs(*(send(tensor, device) for tensor in self))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Only a copy from pinned memory lets the host go on without waiting for a GPU."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class RowsByImage:
    """Sets rows out by image, so that one batched product serves all of an image's rows and copies no image.

    Given each row's image on the host, it never waits for `device`.
    """

    def __init__(self, image_of: Tensor, device: torch.device) -> None:
        ranked, order = image_of.sort(stable=True)
        ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(ranked, ranked)
        self._most = int(ranks.max()) + 1  # rows of one image
        places = torch.empty_like(order).scatter_(0, order, ranked * self._most + ranks)
        self.image_of, self._places = send(torch.stack([image_of, places]), device)  # (N,) each

    def multiply(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row, (N, A), times its image's matrix, (I, A, C): (N, C)."""
        grouped = rows.new_zeros(len(matrices) * self._most, rows.shape[1]).index_copy(0, self._places, rows)
        return (grouped.unflatten(0, (-1, self._most)) @ matrices).flatten(0, 1).index_select(0, self._places)


class WordsByStep(NamedTuple):
    """N real words, step after step. The longest texts come first, so a step's texts are the first of the last's."""

    texts: Tensor  # (N,), each word's row
    steps: Tensor  # (N,)
    counts: list[int]  # of each step's words

    @classmethod
    def of(cls, lengths: Tensor) -> "WordsByStep":
        ranked, order = lengths.sort(descending=True, stable=True)
        real = torch.arange(int(ranked[0]))[:, None] < ranked  # (T, B)
        steps, ranks = real.nonzero(as_tuple=True)
        return cls(order[ranks], steps, real.sum(dim=1).tolist())


@dataclass(frozen=True)
class Batch:
    """B questions or captions about I images. An image is there once, so that a head can project it once for all.

    Masks are True where there is a real region or word, and each row has at least one.
    """

    regions: Tensor  # (I, K, D)
    region_mask: Tensor  # (I, K)
    words: Tensor  # (B, T), padded at the end
    word_mask: Tensor  # (B, T)
    lengths: Tensor  # (B,), always on the CPU
    image_of: Tensor  # (B,)
    question_graphs: Graphs | None = None  # B of them, for a head that asks for graphs
    image_graphs: Graphs | None = None  # I of them
    label_words: Tensor | None = None  # (I, A), padded, for a head that asks for labels
    boxes: Tensor | None = None  # (I, K, 4): x1, y1, x2, y2 in pixels. The trainer always gives these two.
    sizes: Tensor | None = None  # (I, 2): width and height
    region_words: Tensor | None = None  # (I, K, W), padded: each region's label, for a head that asks
    kept_image_of: Tensor | None = None  # on the host, by `to`

    @property
    def unit_boxes(self) -> Tensor:
        """From 0 to 1: (I, K, 4)."""
        assert self.boxes is not None
        assert self.sizes is not None
        return self.boxes / self.sizes.repeat(1, 2)[:, None]

    def to(self, device: torch.device) -> "Batch":
        """Features travel in the store's type, and become float32 once there."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        moved: dict[str, Any] = {
            name: value.to(device) if isinstance(value, Graphs) else send(value, device)
            for name, value in values.items()
            if value is not None and name not in ("lengths", "kept_image_of")
        }
        moved["regions"] = _as_float32(moved["regions"])
        return Batch(**moved, lengths=self.lengths, kept_image_of=self.host_image_of if device.type != "cpu" else None)

    @property
    def host_image_of(self) -> Tensor:
        """Index tables are made from this and from `lengths`, since reading a GPU's tensor waits for it."""
        return self.image_of.cpu() if self.kept_image_of is None else self.kept_image_of

    def weighted_sum(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Each question's weights, (B, K), on its image's vectors, (I, K, D): (B, D)."""
        return self.questions_by_image.multiply(weights, vectors)

    def dot_products(self, probes: Tensor, vectors: Tensor) -> Tensor:
        """Each question's probe, (B, D), with its image's vectors, (I, K, D): (B, K)."""
        return self.questions_by_image.multiply(probes, vectors.mT)

    def real_words(self, padded: Tensor) -> Tensor:
        """(B, T, ...) without its padding: (real words, ...), question after question."""
        return padded.flatten(0, 1).index_select(0, self._word_places)

    def pad_words(self, real: Tensor) -> Tensor:
        """The inverse of `real_words`, padding with zeros."""
        padded = real.new_zeros(self.words.numel(), *real.shape[1:]).index_copy_(0, self._word_places, real)
        return padded.unflatten(0, self.words.shape)

    def sum_words(self, weights: Tensor, real: Tensor) -> Tensor:
        """Weights, (B, T), on vectors, (real words, H): (B, H)."""
        terms = self.real_words(weights)[:, None] * real
        return terms.new_zeros(len(weights), terms.shape[1]).index_add_(0, self.question_of_word, terms)

    @cached_property
    def question_of_word(self) -> Tensor:
        return self._word_places // self.words.shape[1]

    @property
    def image_of_word(self) -> Tensor:
        return self.words_by_image.image_of

    @cached_property
    def questions_by_image(self) -> RowsByImage:
        return RowsByImage(self.host_image_of, self.words.device)

    @cached_property
    def words_by_image(self) -> RowsByImage:
        return RowsByImage(self.host_image_of.repeat_interleave(self.lengths), self.words.device)

    @cached_property
    def _word_places(self) -> Tensor:
        real = torch.arange(self.words.shape[1]) < self.lengths[:, None]
        return send(real.flatten().nonzero()[:, 0], self.words.device)


def _as_float32(features: Tensor) -> Tensor:
    if not features.is_cpu or features.dtype == torch.float32:
        return features.float()
    # numpy asks for huge pages and torch does not. Small ones take longer to fault in than the copy takes.
    return torch.from_numpy(np.empty(features.shape, np.float32)).copy_(features)
