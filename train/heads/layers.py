"""Pieces that several heads use."""

import torch
from torch import Tensor, nn
from torch.nn import functional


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


def last_state(gru: nn.GRU, vectors: Tensor, lengths: Tensor) -> Tensor:
    """The state after each row's last real word: (B, T, E) gives (B, H). Padding costs nothing."""
    return gru(nn.utils.rnn.pack_padded_sequence(vectors, lengths, batch_first=True, enforce_sorted=False))[1][-1]
