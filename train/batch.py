"""What a head is given."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
        return Graphs(*(tensor.to(device, non_blocking=True) for tensor in self))


class RowsByImage:
    """Sets rows out by image, so that one batched product serves all of an image's rows and copies no image."""

    def __init__(self, image_of: Tensor, images: int) -> None:
        ranked, order = image_of.sort(stable=True)
        ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(ranked, ranked)
        self.shape = (images, int(ranks.max()) + 1)
        self.places = torch.empty_like(order).scatter_(0, order, ranked * self.shape[1] + ranks)

    def multiply(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row, (N, A), times its image's matrix, (I, A, C): (N, C)."""
        grouped = rows.new_zeros(self.shape[0] * self.shape[1], rows.shape[1]).index_copy(0, self.places, rows)
        return (grouped.unflatten(0, self.shape) @ matrices).flatten(0, 1).index_select(0, self.places)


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

    @property
    def unit_boxes(self) -> Tensor:
        """From 0 to 1: (I, K, 4)."""
        assert self.boxes is not None
        assert self.sizes is not None
        return self.boxes / self.sizes.repeat(1, 2)[:, None]

    def to(self, device: torch.device) -> "Batch":
        """Features travel in the store's type, and become float32 once there."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        moved: dict[str, Any] = {name: value.to(device) for name, value in values.items() if value is not None}
        moved.update(regions=moved["regions"].float(), lengths=self.lengths)
        return Batch(**moved)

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

    @cached_property
    def image_of_word(self) -> Tensor:
        return self.image_of[self.question_of_word]

    @cached_property
    def questions_by_image(self) -> RowsByImage:
        return RowsByImage(self.image_of, len(self.regions))

    @cached_property
    def words_by_image(self) -> RowsByImage:
        return RowsByImage(self.image_of_word, len(self.regions))

    @cached_property
    def _word_places(self) -> Tensor:
        return self.word_mask.flatten().nonzero()[:, 0]
