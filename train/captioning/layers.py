"""Pieces that several captioners use."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.train.batch import Batch, RowsByImage
from regionfeat.train.heads.layers import masked_softmax, unit_scale


class Recurrent:
    """A weight that is used at every step.

    Autograd would form and add a gradient the size of the weight each time. Here that is one product at the end.
    """

    def __init__(self, *columns: Tensor) -> None:
        weight = torch.cat(columns, dim=1)
        if torch.is_autocast_enabled(weight.device.type):
            weight = weight.to(torch.get_autocast_dtype(weight.device.type))
        self._uses: list[tuple[Tensor, Tensor]] = []
        self._weight, self._token = weight.detach(), _SumOfUses.apply(weight, self._uses)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """W [inputs], for rows (N, A): (N, outputs)."""
        return _Use.apply(torch.cat(inputs, dim=1).to(self._weight.dtype), self._token, self._weight, self._uses)


class _SumOfUses(torch.autograd.Function):
    """Every use depends on its token, so its backward comes after theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, uses: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.uses = uses
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        inputs, gradients = (torch.cat(column) for column in zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return gradients.T @ inputs, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, _token: Tensor, weight: Tensor, uses: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.uses = uses
        return inputs @ weight.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        inputs, weight = ctx.saved_tensors
        ctx.uses.append((inputs, gradient))
        return gradient @ weight, weight.new_zeros(()), None, None


def lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden state and cell, from gates in torch's order: input, forget, candidate, output."""
    keep_new, keep_old, candidate, show = gates.chunk(4, dim=1)
    cell = torch.addcmul(keep_old.sigmoid() * cell, keep_new.sigmoid(), candidate.tanh())
    return show.sigmoid() * cell.tanh(), cell


def biases(cell: nn.LSTMCell) -> Tensor:
    return cell.bias_ih + cell.bias_hh


def project_words(embedding: nn.Embedding, words: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """W E y + b, worked out once for each distinct word."""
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

    def weights(self, hidden: Tensor, image_of: Tensor) -> Tensor:
        """softmax_i(w' tanh(W_v v_i + W_h h)): (N, K)."""
        pairs = self.keys.index_select(0, image_of).add_(self.query(hidden)[:, None]).tanh_()
        return masked_softmax((pairs @ self.score).to(self.regions.dtype), self.mask[image_of])

    def weighted_sum(self, weights: Tensor, image_of: Tensor) -> Tensor:
        return RowsByImage(image_of, len(self.regions)).multiply(weights, self.regions)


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
