"""What a user's own loop is given: one question or caption, and a batch of them with a row for each."""

import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.train.inputs.collate import pad, pad_features


class Example(NamedTuple):
    """A question or caption of T words, and the N regions of its image. None stands where it does in a batch."""

    id: str
    image_id: str
    text: str
    features: NDArray[np.floating[Any]]  # (N, D), in the store's type
    boxes: NDArray[np.float32]  # (N, 4), in pixels
    size: tuple[int, int]  # width and height
    words: NDArray[np.int64]  # (T,)
    targets: NDArray[np.float32] | None  # (answers,)
    heads: NDArray[np.int64] | None  # (T,)
    dependencies: NDArray[np.int64] | None  # (T,)
    edge_index: NDArray[np.int64] | None  # (2, E), rows of `features`
    edge_type: NDArray[np.int64] | None  # (E,)


class ExampleBatch(NamedTuple):
    """B examples, padded with zeros to the most regions, K, and the most words, T, that any of them has."""

    features: Tensor  # (B, K, D), float32
    mask: Tensor  # (B, K), True for a real region
    boxes: Tensor  # (B, K, 4): x1, y1, x2, y2 in pixels
    unit_boxes: Tensor  # (B, K, 4), from 0 to 1
    sizes: Tensor  # (B, 2), width and height
    words: Tensor  # (B, T)
    word_mask: Tensor  # (B, T)
    texts: list[str]
    image_ids: list[str]
    ids: list[str]
    targets: Tensor | None  # (B, answers); None for captions, and for a split with no answers
    heads: Tensor | None  # (B, T). A root is its own head, and so is padding. None with no parser, as is the next.
    dependencies: Tensor | None  # (B, T)
    edge_index: Tensor | None  # (2, E), subjects and objects in `features.flatten(0, 1)`; None for annotated graphs
    edge_type: Tensor | None  # (E,)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "ExampleBatch":
        """The same batch, with every tensor on `device`."""
        tensors = {name: field for name, field in self._asdict().items() if isinstance(field, Tensor)}
        moved: dict[str, Any] = {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in tensors.items()}
        return self._replace(**moved)


def _sent(batch: ExampleBatch) -> tuple[Any, ...]:
    """Only the features go by shared memory. For a small tensor, opening that costs far more than a copy."""
    return _received, (batch.features, pickle.dumps(batch[1:]))


def _received(features: Tensor, others: bytes) -> ExampleBatch:
    return ExampleBatch(features, *pickle.loads(others))


ForkingPickler.register(ExampleBatch, _sent)


def collate_examples(examples: Sequence[Example]) -> ExampleBatch:
    """Pad examples into one batch. Where they come from several datasets, it has only what all of them have."""
    if not examples:
        raise ValueError("there are no examples to collate")
    columns = dict(zip(Example._fields, zip(*examples, strict=True), strict=True))
    given = {name for name, column in columns.items() if all(value is not None for value in column)}
    boxes, mask = pad(columns["boxes"])
    words, word_mask = pad(columns["words"])
    sizes = torch.tensor(columns["size"])

    targets = heads = dependencies = edge_index = edge_type = None
    if "targets" in given:
        targets = torch.from_numpy(np.stack(columns["targets"]))
    if "heads" in given:
        heads = pad(columns["heads"])[0].where(word_mask, torch.arange(words.shape[1]))
        dependencies = pad(columns["dependencies"])[0]
    if "edge_index" in given:
        shifted = [edges + place * mask.shape[1] for place, edges in enumerate(columns["edge_index"])]
        edge_index = torch.from_numpy(np.ascontiguousarray(np.concatenate(shifted, axis=1)))
        edge_type = torch.from_numpy(np.concatenate(columns["edge_type"]))
    return ExampleBatch(
        features=pad_features(columns["features"]),
        mask=mask,
        boxes=boxes,
        unit_boxes=boxes / sizes.repeat(1, 2)[:, None],
        sizes=sizes,
        words=words,
        word_mask=word_mask,
        texts=list(columns["text"]),
        image_ids=list(columns["image_id"]),
        ids=list(columns["id"]),
        targets=targets,
        heads=heads,
        dependencies=dependencies,
        edge_index=edge_index,
        edge_type=edge_type,
    )
