"""Each head's equations, written the usual way: every question brings its own copy of its image and all its padding.

Each function takes its parameters from the real head, so the two can be compared in outputs and gradients.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from regionfeat.train.batch import Batch


def softmax_where(mask: Tensor, scores: Tensor) -> Tensor:
    return torch.where(mask, scores, -1e30).softmax(-1)


def state_at_last_word(gru: nn.GRU, vectors: Tensor, batch: Batch) -> Tensor:
    return gru(vectors)[0][torch.arange(len(vectors)), batch.lengths - 1]


def topdown(head: Any, batch: Batch) -> Tensor:
    def f(layer: nn.Linear, x: Tensor) -> Tensor:
        y = layer(x)
        return torch.tanh(y[..., : layer.out_features // 2]) * torch.sigmoid(y[..., layer.out_features // 2 :])

    v, mask = batch.regions[batch.image_of], batch.region_mask[batch.image_of]
    v = nn.functional.normalize(v, dim=2) * v.shape[2] ** 0.5
    q = state_at_last_word(head.gru, head.embedding(batch.words), batch)
    a = head.score(f(head.attend, torch.cat([v, q[:, None].expand(-1, v.shape[1], -1)], 2)))[..., 0]
    attended = (softmax_where(mask, a)[..., None] * v).sum(1)
    return head.classifier(head.dropout(f(head.joint, f(head.question, q) * f(head.image, attended))))


PLAIN: dict[str, Callable[[Any, Batch], Tensor]] = {"topdown": topdown}
