"""A GRU's last states on a CPU. Questions that begin alike have the same states until they part, so each distinct
beginning is computed once. The result equals `nn.GRU`'s.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.train.batch import Batch


def shared_prefix_states(gru: nn.GRU, embedding: nn.Embedding, batch: Batch) -> Tensor:
    words, parents, ends = _prefix_tree(batch.words, batch.lengths, embedding.num_embeddings)
    distinct, word_of = words.unique(return_inverse=True)
    input_weight, weight, input_bias, bias = gru.parameters()
    gates = functional.linear(embedding(distinct), input_weight, input_bias).index_select(0, word_of)
    return _TreeGru.apply(gates, weight.to(gates.dtype), bias.to(gates.dtype), parents)[ends]


def _prefix_tree(words: Tensor, lengths: Tensor, vocabulary: int) -> tuple[Tensor, list[Tensor], Tensor]:
    """Each node's word; each level's parents; each question's last node. Node 0 is the empty beginning."""
    node_of = torch.zeros_like(lengths)
    node_words, parents, count = [], [], 1
    for position in range(int(lengths.max())):
        going = lengths > position
        children, child_of = (node_of[going] * vocabulary + words[going, position]).unique(return_inverse=True)
        node_of[going] = count + child_of
        node_words.append(children % vocabulary)
        parents.append(children // vocabulary)
        count += len(children)
    return torch.cat(node_words), parents, node_of


class _TreeGru(torch.autograd.Function):
    """The GRU's equations, a level of the tree at a time.

    Autograd would form and add a gradient the size of the weight at every level. Here that is one product at the end,
    which saves a fifth of the time at width 1024 in batches of 64.
    """

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor, parents: list[Tensor]) -> Tensor:
        """`gates` is the input's share of reset, update and candidate: (nodes, 3 H). Returns (1 + nodes, H)."""
        width = weight.shape[1]
        states = gates.new_zeros(1 + len(gates), width)
        hidden, activations = torch.empty_like(gates), torch.empty_like(gates)
        for level, nodes in enumerate(_levels(parents)):
            before = states[parents[level]]
            if level:
                hidden[nodes] = functional.linear(before, weight, bias)
            else:  # from the zero state
                hidden[nodes] = bias
            reset, update, candidate = activations[nodes].chunk(3, dim=1)
            torch.sigmoid(gates[nodes, : 2 * width] + hidden[nodes, : 2 * width], out=activations[nodes, : 2 * width])
            torch.tanh(gates[nodes, 2 * width :].addcmul(reset, hidden[nodes, 2 * width :]), out=candidate)
            torch.lerp(candidate, before, update, out=states[1:][nodes])
        ctx.parents = parents
        ctx.save_for_backward(weight, states, hidden, activations)
        return states

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, states, hidden, activations = ctx.saved_tensors
        parents, width = ctx.parents, weight.shape[1]
        befores, d_states = states[torch.cat(parents)], d_states.clone()
        d_gates, d_hidden = torch.empty_like(hidden), torch.empty_like(hidden)
        for level, nodes in reversed(list(enumerate(_levels(parents)))):
            reset, update, candidate = activations[nodes].chunk(3, dim=1)
            d_reset, d_update, d_candidate = d_gates[nodes].chunk(3, dim=1)
            d_state = d_states[1:][nodes]
            d_kept = d_state * update
            torch.mul(d_state - d_kept, 1 - candidate.square(), out=d_candidate)
            torch.mul(d_kept * (1 - update), befores[nodes] - candidate, out=d_update)
            torch.mul(d_candidate, reset, out=d_hidden[nodes, 2 * width :])
            torch.mul(d_hidden[nodes, 2 * width :] * hidden[nodes, 2 * width :], 1 - reset, out=d_reset)
            d_hidden[nodes, : 2 * width] = d_gates[nodes, : 2 * width]
            if level:
                d_states.index_add_(0, parents[level], d_kept.add_(d_hidden[nodes] @ weight))
        later = slice(len(parents[0]), None)
        return d_gates, d_hidden[later].T @ befores[later], d_hidden.sum(dim=0), None


def _levels(parents: list[Tensor]) -> list[slice]:
    ends = torch.tensor([len(level) for level in parents]).cumsum(0).tolist()
    return [slice(end - len(level), end) for level, end in zip(parents, ends, strict=True)]
