"""Pieces that several captioners use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.train.batch import Batch, RowsByImage
from regionfeat.train.heads.layers import masked_softmax, unit_scale
from regionfeat.train.heads.recurrent import Recurrent


def biases(cell: nn.LSTMCell) -> Tensor:
    return cell.bias_ih + cell.bias_hh


def project_words(embedding: nn.Embedding, words: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """W E y + b, worked out once for each distinct word. A GPU would be waited for to find those."""
    if words.is_cuda:
        return functional.linear(embedding(words), weight, bias)
    distinct, word_of = words.unique(return_inverse=True)
    return functional.linear(embedding(distinct), weight, bias).index_select(0, word_of)


def scaled_regions(batch: Batch, dropout: float) -> Tensor:
    """Dropout takes the same features from all of an image's regions, and none from a blind head's single number."""
    is_blind = batch.regions.shape[2] == 1
    kept = functional.dropout(torch.ones_like(batch.regions[:, :1]), 0.0 if is_blind else dropout)
    return unit_scale(batch.regions) * kept


def mean_region(regions: Tensor, mask: Tensor) -> Tensor:
    """(I, K, D) to (I, D)."""
    return (regions * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


class Attendable(NamedTuple):
    """A batch's regions, projected once for all the steps of all their captions."""

    regions: Tensor  # (I, K, D)
    mask: Tensor  # (I, K)
    keys: Tensor  # (I, K, A)
    query: Recurrent
    score: Tensor  # (A,)

    def weights(self, hidden: Tensor, rows: RowsByImage) -> Tensor:
        """softmax_i(w' tanh(W_v v_i + W_h h)): (N, K)."""
        pairs = self.keys.index_select(0, rows.image_of).add_(self.query(hidden)[:, None]).tanh_()
        return masked_softmax((pairs @ self.score).to(self.regions.dtype), self.mask[rows.image_of])


class Attention(nn.Module):
    def __init__(self, features: int, hidden: int, width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(features, width), nn.Linear(hidden, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, batch: Batch, dropout: float) -> Attendable:
        regions = scaled_regions(batch, dropout * self.training)
        return Attendable(
            regions, batch.region_mask, self.key(regions), Recurrent(self.query.weight), self.score.weight[0]
        )
