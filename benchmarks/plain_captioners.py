"""Each captioner's equations, written plainly on the real model's parameters: a step at a time, padding and all."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.train.batch import END, PADDING, UNKNOWN, Batch


class Seen(NamedTuple):
    """One row for each caption."""

    regions: Tensor
    mask: Tensor
    mean: Tensor
    keys: Tensor  # the regions' projection, or the attribute words


def look(model: Any, batch: Batch, image_of: Tensor) -> Seen:
    regions, mask = batch.regions[image_of], batch.region_mask[image_of]
    regions = regions / (regions.square().mean(dim=2, keepdim=True) + 1e-12).sqrt()
    mean = (regions * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
    keys = model.predictor(batch)[image_of] if hasattr(model, "predictor") else model.attention.key(regions)
    return Seen(regions, mask, mean, keys)


def _attend(model: Any, seen: Seen, hidden: Tensor) -> Tensor:
    scores = model.attention.score(torch.tanh(seen.keys + model.attention.query(hidden)[:, None]))[..., 0]
    return scores.masked_fill(~seen.mask, -torch.inf).softmax(dim=1)


def topdown(model: Any, seen: Seen, previous: Tensor, state: Any) -> tuple[Tensor, Any, list[Tensor]]:
    h1, c1, h2, c2 = state or [seen.mean.new_zeros(len(previous), model.settings.width)] * 4
    h1, c1 = model.attention_lstm(torch.cat([h2, seen.mean, model.embedding(previous)], dim=1), (h1, c1))
    attended = (_attend(model, seen, h1)[..., None] * seen.regions).sum(dim=1)
    h2, c2 = model.language_lstm(torch.cat([attended, h1], dim=1), (h2, c2))
    return model.output(model.dropout(h2)) + model.word_bias, (h1, c1, h2, c2), []


def show_attend_tell(model: Any, seen: Seen, previous: Tensor, state: Any) -> tuple[Tensor, Any, list[Tensor]]:
    hidden, cell = state or torch.tanh(model.first_state(seen.mean)).chunk(2, dim=1)
    alpha, word = _attend(model, seen, hidden), model.embedding(previous)
    if model.settings.attention == "hard":
        attended = seen.regions[torch.arange(len(alpha)), model.draw(alpha)]
    else:
        attended = torch.sigmoid(model.gate(hidden)) * (alpha[..., None] * seen.regions).sum(dim=1)
    hidden, cell = model.lstm(torch.cat([word, attended], dim=1), (hidden, cell))
    deep = torch.tanh(word + model.deep(torch.cat([hidden, attended], dim=1)))
    return model.output(model.dropout(deep)) + model.word_bias, (hidden, cell), [alpha]


def semantic(model: Any, seen: Seen, previous: Tensor, state: Any) -> tuple[Tensor, Any, list[Tensor]]:
    attributes, word, padding = model.embedding(seen.keys), model.embedding(previous), seen.keys == PADDING
    alpha = (word[:, None] * model.input_key(attributes)).sum(dim=2).masked_fill(padding, -torch.inf).softmax(dim=1)
    mixed = model.input(word + model.input_mix * (alpha[..., None] * attributes).sum(dim=1))
    hidden, cell = model.lstm(mixed, state or model.lstm(model.image(seen.mean)))
    values = model.output_key(torch.tanh(attributes))
    beta = (hidden[:, None] * values).sum(dim=2).masked_fill(padding, -torch.inf).softmax(dim=1)
    mixed = model.output(model.dropout(hidden + model.output_mix * (beta[..., None] * values).sum(dim=1)))
    return mixed @ model.embedding.weight.T + model.word_bias, (hidden, cell), [alpha, beta]


STEPS = {"topdown-caption": topdown, "show-attend-tell": show_attend_tell, "semantic-attention": semantic}


def losses(name: str, model: Any, batch: Batch) -> Tensor:
    """Of each caption. For hard attention, without the REINFORCE term, whose value is 0."""
    seen, state, maps = look(model, batch, batch.image_of), None, []
    previous, total = torch.full_like(batch.image_of, END), seen.mean.new_zeros(len(batch.words))
    lengths = batch.word_mask.sum(dim=1)
    for step, word in enumerate(functional.pad(batch.words, (0, 1)).T[: model.most_words]):
        logits, state, attention = STEPS[name](model, seen, previous, state)
        previous = torch.where(lengths == step, END, word)
        total = total + functional.cross_entropy(logits, previous, reduction="none") * (step <= lengths)
        maps.append(attention)
    real = (torch.arange(len(maps), device=lengths.device) <= lengths[:, None])[..., None]
    for weights in (torch.stack(column, dim=1) for column in zip(*maps, strict=True)):  # (B, T, K)
        if name == "semantic-attention":
            roots = (weights + 1e-3).sqrt() * real * (seen.keys != PADDING)[:, None]
            g = (weights * real).sum(dim=1).square().sum(dim=1).sqrt() + roots.sum(dim=2).square().sum(dim=1)
            total = total + model.settings.regulariser * g
        elif model.settings.attention == "soft":
            total = total + model.settings.coverage * ((1 - (weights * real).sum(dim=1)).square() * seen.mask).sum(
                dim=1
            )
        else:
            total = total + model.settings.entropy * (weights * weights.clamp(min=1e-12).log() * real).sum(dim=(1, 2))
    return total


def next_word(name: str, model: Any, seen: Seen, previous: Tensor, state: Any) -> tuple[Tensor, Any]:
    logits, state, _ = STEPS[name](model, seen, previous, state)
    logits[:, [PADDING, UNKNOWN]] = -torch.inf
    return logits.log_softmax(dim=1), state


@torch.no_grad()
def beam_search(name: str, model: Any, batch: Batch, image: int, width: int, most_words: int) -> list[int]:
    """For one image, its beams stepping together."""
    seen = look(model, batch, torch.tensor([image], device=batch.regions.device))
    beams, state = [(0.0, [END], 0)], None  # score, words and row of `state`
    for step in range(most_words):
        ended = [beam for beam in beams if step and beam[1][-1] == END]
        if ended and ended[0] is beams[0]:
            break
        live = [beam for beam in beams if beam not in ended]
        copies = Seen(*(part.expand(len(live), *part.shape[1:]) for part in seen))
        state = state and tuple(part[[row for _, _, row in live]] for part in state)
        previous = torch.tensor([words[-1] for _, words, _ in live], device=batch.regions.device)
        chances, state = next_word(name, model, copies, previous, state)
        if not step:
            chances[:, END] = -torch.inf
        values, indices = (column.tolist() for column in chances.topk(width, dim=1))
        longer = [
            (score + value, [*words, word], row)
            for row, (score, words, _) in enumerate(live)
            for value, word in zip(values[row], indices[row], strict=True)
        ]
        beams = sorted(ended + longer, key=lambda beam: -beam[0])[:width]
    return beams[0][1][1:]
