"""Pieces that several heads use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.train.batch import Batch


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A layer that keeps its signal's size through a ReLU. At torch's default scale it fades, and learning crawls."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis, giving exactly zero where `mask` is False."""
    return scores.masked_fill(~mask, -torch.inf).softmax(dim=-1)


def unit_scale(regions: Tensor) -> Tensor:
    """L2 normalisation, to the length at which the values' mean square is 1 whatever the detector and its width."""
    return functional.rms_norm(regions, regions.shape[-1:], eps=1e-12)


def gated_tanh(both: Tensor) -> Tensor:
    """tanh(W x) * sigmoid(W' x), given the two products side by side."""
    value, gate = both.chunk(2, dim=-1)
    return value.tanh() * gate.sigmoid()


BOX_WIDTH = 5


def box_vectors(batch: Batch) -> Tensor:
    """Each region's corners and the root of its area, about 0 and of about unit size: (I, K, 5)."""
    corners = batch.unit_boxes
    sides = (corners[..., 2:] - corners[..., :2]).clamp(min=0)
    return 4 * (torch.cat([corners, (sides[..., :1] * sides[..., 1:]).sqrt()], dim=2) - 0.5)


def label_vectors(batch: Batch, embedding: nn.Embedding) -> Tensor:
    """The direction of each region's label: (I, K, word_width). No gradient need then flow back through the regions."""
    assert batch.region_words is not None
    return unit_scale(functional.embedding(batch.region_words, embedding.weight.detach()).sum(dim=2))
