"""Recurrent layers that spend nothing on padding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from regionfeat.train.batch import Batch, WordsByStep, send
from regionfeat.train.heads.prefix_gru import shared_prefix_states


def last_state(gru: nn.GRU, embedding: nn.Embedding, batch: Batch) -> Tensor:
    """A one-layer GRU's state after each question's last word: (B, H)."""
    if batch.words.is_cpu:
        return shared_prefix_states(gru, embedding, batch)
    states = all_states(gru, embedding(batch.real_words(batch.words)), batch)
    return states.index_select(0, send(batch.lengths.cumsum(0) - 1, states.device))


def all_states(layer: nn.Module, vectors: Tensor, batch: Batch) -> Tensor:
    """A recurrent layer's state at every real word: (words, E) gives (words, H), both in `Batch.real_words` order."""
    texts, steps, counts = WordsByStep.of(batch.lengths)
    order = (batch.lengths.cumsum(0) - batch.lengths)[texts] + steps
    forth, back = send(torch.stack([order, order.argsort()]), vectors.device)
    inputs = vectors.index_select(0, forth)
    if inputs.is_cpu and isinstance(layer, nn.LSTM) and layer.bias and len(list(layer.parameters())) == 4:  # one layer
        return _lstm_states(layer, inputs, counts).index_select(0, back)
    with torch.autocast(inputs.device.type, enabled=False):  # cuDNN would take float16, whose gradients underflow
        packed = PackedSequence(inputs.to(next(layer.parameters()).dtype), torch.tensor(counts))
        return layer(packed)[0].data.index_select(0, back)


def _lstm_states(layer: nn.LSTM, inputs: Tensor, counts: list[int]) -> Tensor:
    """On a CPU, torch's own forms a gradient the size of the weight at every step."""
    input_weight, weight, input_bias, bias = layer.parameters()
    first, *later = functional.linear(inputs, input_weight, input_bias + bias).split(counts)
    hidden, cell = lstm(first, first.new_zeros(()))
    recurrent, states = Recurrent(weight), [hidden]
    for gates in later:
        hidden, cell = lstm(gates + recurrent(hidden[: len(gates)]), cell[: len(gates)])
        states.append(hidden)
    return torch.cat(states)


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
