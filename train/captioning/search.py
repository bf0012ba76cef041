"""Decoding: one beam search for every captioner and for ensembles, and sampling for self-critical training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from regionfeat.train.batch import END, PADDING, UNKNOWN, Batch, RowsByImage
from regionfeat.train.captioning.base import Captioner, Captions, State


class Decoder(NamedTuple):
    """A captioner and its batch. In an ensemble, `own` gives its number for each of the ensemble's words."""

    model: Captioner[Any]
    batch: Batch
    own: Tensor | None = None


class _Ensemble:
    """Steps several captioners together, and gives the log of their mean probabilities."""

    def __init__(self, decoders: Sequence[Decoder]) -> None:
        self._decoders = decoders
        encoded = [decoder.model.encode(decoder.batch) for decoder in decoders]
        self._contexts = [context for context, _ in encoded]
        self._states: list[State] = [state for _, state in encoded]

    def step(self, parents: Tensor, previous: Tensor, image_of: Tensor) -> Tensor:
        """`parents` are rows of the last step, or at the first step the images."""
        votes, rows = [], RowsByImage(image_of, image_of.device)
        for number, (model, _, own) in enumerate(self._decoders):
            state = tuple(part.index_select(0, parents) for part in self._states[number])
            words = previous if own is None else own[previous]
            chances, self._states[number] = model.step(self._contexts[number], words, state, rows)
            votes.append(chances if own is None else chances[:, own])  # UNKNOWN's chance is nil
        return votes[0] if len(votes) == 1 else torch.stack(votes).logsumexp(dim=0) - torch.tensor(len(votes)).log()


@torch.no_grad()
def beam_search(decoders: Sequence[Decoder], width: int, most_words: int) -> Tensor:
    """Each image's likeliest caption, (I, T), padded. It has at least one word, and END unless it was cut short.

    A caption that ends keeps its place in the beam. Scores only fall, so an image is done once such a caption is its
    best, and only the captions that could still overtake one are stepped.
    """
    images, device = len(decoders[0].batch.regions), decoders[0].batch.regions.device
    ensemble, everyone = _Ensemble(decoders), torch.arange(images, device=device)[:, None]
    scores = torch.full((images, width), -torch.inf, device=device).index_fill(1, everyone[0], 0.0)
    words = torch.full((images, width, 1), END, device=device)
    parents, ended = everyone.expand(-1, width), torch.zeros_like(scores, dtype=torch.bool)
    for step in range(most_words):
        live = ~ended & (scores > scores.masked_fill(~ended, -torch.inf).amax(dim=1, keepdim=True))
        if not live.any():
            break
        chances = ensemble.step(parents[live], words[..., -1][live], live.nonzero()[:, 0])
        if not step:
            chances[:, END] = -torch.inf
        best = chances.topk(min(width, chances.shape[1]), dim=1)
        offers = torch.full((images, width, best.values.shape[1]), -torch.inf, device=device)
        offered = torch.full_like(offers, PADDING, dtype=torch.long)
        offers[live], offered[live] = scores[live][:, None] + best.values, best.indices
        offers[..., 0] = torch.where(ended, scores, offers[..., 0])

        scores, chosen = offers.flatten(1).topk(width, dim=1)
        beams, word = chosen // offers.shape[2], offered.flatten(1).gather(1, chosen)
        words = torch.cat([words[everyone, beams], word[..., None]], dim=2)
        ended = ended[everyone, beams] | (word == END)
        parents = (live.flatten().cumsum(0) - 1).view_as(live)[everyone, beams]
    return words[:, 0, 1:]


@torch.no_grad()
def sample(
    model: Captioner[Any], context: Any, state: State, image_of: Tensor, most_words: int, temperature: float
) -> Captions:
    """A caption drawn for each of `image_of`, which is on the host."""
    device = model.word_bias.device
    words = torch.full((len(image_of), most_words), PADDING, device=device)
    going, rows = torch.arange(len(image_of), device=device), RowsByImage(image_of, device)
    previous, state = torch.full_like(going, END), tuple(part[rows.image_of] for part in state)
    for step in range(most_words):
        chances, state = model.step(context, previous, state, rows)
        # By the running sum, since `multinomial` draws a random number for every word of the vocabulary.
        totals = (chances / temperature).softmax(dim=1).cumsum(dim=1)
        drawn = torch.searchsorted(totals, torch.rand_like(totals[:, :1]) * totals[:, -1:], right=True)[:, 0]
        words[:, step].index_copy_(0, going, previous := drawn.clamp(UNKNOWN + 1, totals.shape[1] - 1))
        if words.is_cpu:  # A GPU steps the ended captions sooner than it could say which they are.
            (kept,) = (previous != END).nonzero(as_tuple=True)
            if not len(kept):
                break
            going, previous, state = going[kept], previous[kept], tuple(part[kept] for part in state)
            rows = RowsByImage(image_of[going], device)
    is_end = (words == END).long()
    return Captions.decoded(words.masked_fill(is_end.cumsum(dim=1) > is_end, PADDING), image_of)
