"""Each head's equations, written the usual way: every question brings its own copy of its image and all its padding.

Each function takes its parameters from the real head, so the two can be compared in outputs and gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from regionfeat.train.batch import Batch, Graphs


def unit(x: Tensor) -> Tensor:
    return x / (x.square().mean(-1, keepdim=True) + 1e-12).sqrt()


def softmax_where(mask: Tensor, scores: Tensor) -> Tensor:
    return torch.where(mask, scores, -1e30).softmax(-1)


def state_at_last_word(gru: nn.GRU, vectors: Tensor, batch: Batch) -> Tensor:
    return gru(vectors)[0][torch.arange(len(vectors)), batch.lengths - 1]


def topdown(head: Any, batch: Batch) -> Tensor:
    def f(layer: nn.Linear, x: Tensor) -> Tensor:
        y = layer(x)
        return torch.tanh(y[..., : layer.out_features // 2]) * torch.sigmoid(y[..., layer.out_features // 2 :])

    v, mask = batch.regions[batch.image_of], batch.region_mask[batch.image_of]
    v = unit(v)
    if batch.region_words is not None:
        v = torch.cat([v, 0.5 * unit(head.embedding(batch.region_words[batch.image_of]).sum(2)).detach()], 2)
    q = state_at_last_word(head.gru, head.embedding(batch.words), batch)
    a = head.score(f(head.attend, torch.cat([v, q[:, None].expand(-1, v.shape[1], -1)], 2)))[..., 0]
    attended = (softmax_where(mask, a)[..., None] * v).sum(1)
    return head.classifier(head.dropout(f(head.joint, f(head.question, q) * f(head.image, attended))))


def topdown_relu(head: Any, batch: Batch) -> Tensor:
    v, mask = batch.regions[batch.image_of], batch.region_mask[batch.image_of]
    q = state_at_last_word(head.gru, head.embedding(batch.words), batch)
    products = head.region_key(v) * head.question_key(q)[:, None]
    a = head.score(nn.functional.dropout(products, 1 - (1 - head.factor_dropout.p) ** 2, head.training))[..., 0]
    attended = (softmax_where(mask, a)[..., None] * v).sum(1)
    return head.classifier(head.dropout(head.joint(head.question(q) * head.image(attended))))


def attend(level: Any, score: nn.Linear, h: Tensor, x: Tensor, mask: Tensor, attends: bool) -> Tensor:
    weights = softmax_where(mask, score(level.dropout(torch.tanh(h)))[..., 0] * attends)
    return (weights[..., None] * x).sum(1)


def parallel(level: Any, q: Tensor, q_mask: Tensor, v: Tensor, v_mask: Tensor) -> Tensor:
    c = torch.tanh(level.affinity(q) @ v.mT) * q_mask[:, :, None] * v_mask[:, None, :]
    wq, wv = level.for_words(q), level.for_regions(v)
    image = attend(level, level.region_score, wv + c.mT @ wq, v, v_mask, level.on_regions)
    return attend(level, level.word_score, wq + c @ wv, q, q_mask, level.on_words) + image


def alternating(level: Any, q: Tensor, q_mask: Tensor, v: Tensor, v_mask: Tensor) -> Tensor:
    s = attend(level, level.scores[0], level.keys[0](q), q, q_mask, level.on_words)
    image = attend(level, level.scores[1], level.keys[1](v) + level.guides[0](s)[:, None], v, v_mask, level.on_regions)
    h = level.keys[2](q) + level.guides[1](image)[:, None]
    return attend(level, level.scores[2], h, q, q_mask, level.on_words) + image


def coattention(co_attend: Callable[..., Tensor], head: Any, batch: Batch) -> Tensor:
    v, v_mask, q_mask = batch.regions[batch.image_of], batch.region_mask[batch.image_of], batch.word_mask
    v = head.dropout(torch.tanh(head.image(unit(v))))
    word = head.dropout(torch.tanh(head.word(head.embedding(batch.words)))) * q_mask[..., None]
    grams = []
    for gram, padding in zip(head.grams, ((0, 0), (1, 0), (1, 1)), strict=False):
        kernel = gram.weight.unflatten(1, (-1, word.shape[2])).mT
        grams.append(torch.tanh(nn.functional.conv1d(nn.functional.pad(word.mT, padding), kernel, gram.bias)).mT)
    phrase = head.dropout(torch.stack(grams).max(0).values)
    sentence = head.lstms[1](head.dropout(head.lstms[0](phrase)[0]))[0]
    w, p, s = (
        co_attend(level, q, q_mask, v, v_mask) for level, q in zip(head.levels, (word, phrase, sentence), strict=True)
    )
    h = torch.tanh(head.encoders[0](head.dropout(w)))
    h = torch.tanh(head.encoders[1](head.dropout(torch.cat([p, h], 1))))
    h = torch.tanh(head.encoders[2](head.dropout(torch.cat([s, h], 1))))
    return head.classifier(head.dropout(h))


def han(head: Any, batch: Batch) -> Tensor:
    def nodes(graphs: Graphs, side: int) -> Tensor:
        x = unit(head.embedding(graphs.nodes).sum(2) / (graphs.nodes != 0).sum(2, keepdim=True).clamp(min=1))
        if not head.messages:
            return x
        edges = x.new_zeros(len(x), x.shape[1], x.shape[1]).index_put_(tuple(graphs.edges.T), x.new_ones(()))
        incoming, outgoing = (a / a.sum(2, keepdim=True).clamp(min=1) @ x for a in (edges.mT, edges))
        return x + head.messages[side](torch.cat([incoming, outgoing], 2))

    def bilinear(layer: Any, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        (xk, xv), (yk, yv) = layer.question(x).split(layer.widths, 2), layer.image(y).split(layer.widths, 2)
        scores = (xk.relu()[:, :, None] * yk.relu()[:, None]) @ layer.glimpses[:, 0].T  # (B, S, K, G)
        a = softmax_where(mask.flatten(1)[:, None], scores.flatten(1, 2).mT)  # (B, G, S K)
        if not layer.mfb:
            return (a @ (xv.relu()[:, :, None] * yv.relu()[:, None]).flatten(1, 2)).flatten(1)
        z = (a @ (xv[:, :, None] * yv[:, None]).flatten(1, 2)).unflatten(2, (-1, 5)).sum(3)
        return unit(z / (z.abs() + 1e-6).sqrt()).flatten(1)

    assert batch.question_graphs is not None
    assert batch.image_graphs is not None
    question, image = batch.question_graphs, batch.image_graphs
    yq = question.members @ head.input_dropout(nodes(question, 0))
    yi = head.input_dropout(unit(image.members[batch.image_of] @ nodes(image, 1)[batch.image_of]))
    real = question.mask[..., None]
    parts = [(head.summary(yq).relu() * real).sum(1) / real.sum(1)]
    parts.append(bilinear(head.symbolic, yq, yi, real & image.mask[batch.image_of][:, None]))
    if head.visual:
        v = head.input_dropout(unit(batch.regions[batch.image_of]))
        parts.append(bilinear(head.visual, yq, v, real & batch.region_mask[batch.image_of][:, None]))
    return head.classifier(head.dropout(head.joint(torch.cat(parts, 1)).relu()))


PLAIN: dict[str, Callable[[Any, Batch], Tensor]] = {
    "topdown": topdown,
    "topdown-relu": topdown_relu,
    "coattention": partial(coattention, parallel),
    "coattention-alternating": partial(coattention, alternating),
    "han": han,
}
