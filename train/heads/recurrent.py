"""Recurrent layers that spend nothing on padding."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from regionfeat.train.batch import Batch
from regionfeat.train.heads.prefix_gru import shared_prefix_states


def last_state(gru: nn.GRU, embedding: nn.Embedding, batch: Batch) -> Tensor:
    """A one-layer GRU's state after each question's last word: (B, H)."""
    if batch.words.is_cuda:
        with torch.autocast("cuda", enabled=False):  # cuDNN would take float16, whose gradients underflow
            packed = pack_padded_sequence(embedding(batch.words), batch.lengths, batch_first=True, enforce_sorted=False)
            return gru(packed)[1][0]

    return shared_prefix_states(gru, embedding, batch)


def all_states(lstm: nn.Module, vectors: Tensor, batch: Batch) -> Tensor:
    """An LSTM's state at every real word: (words, E) gives (words, H), both in `Batch.real_words` order."""
    numbers = batch.pad_words(torch.arange(len(vectors), device=vectors.device))
    packed = pack_padded_sequence(numbers, batch.lengths, batch_first=True, enforce_sorted=False)
    with torch.autocast(vectors.device.type, enabled=False):
        inputs = vectors.index_select(0, packed.data).to(next(lstm.parameters()).dtype)
        states = lstm(nn.utils.rnn.PackedSequence(inputs, packed.batch_sizes))[0].data
    return states.index_select(0, packed.data.argsort())
