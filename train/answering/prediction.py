"""The answers of one head, or of several together."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from regionfeat.data.dataset.answers import NORMALISERS, finest, spelt_for
from regionfeat.data.io.progress import progress_bar
from regionfeat.train.engine.workers import gathered, own_share
from regionfeat.train.heads.base import Head
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.vocabulary import Vocabulary

_BATCH_SIZE = 256


class EnsembleMember(NamedTuple):
    """A head, with the questions as its vocabulary encodes them."""

    model: Head
    examples: Examples
    vocabulary: Vocabulary


class Predictions(NamedTuple):
    answers: list[str]
    probabilities: NDArray[np.float64]


def predict(members: Sequence[EnsembleMember], device: torch.device, format: str) -> list[str]:
    return likeliest_answers(members, device, format).answers


@torch.no_grad()
def likeliest_answers(members: Sequence[EnsembleMember], device: torch.device, format: str) -> Predictions:
    """For each question, the answer with the highest mean probability. A head gives 0 to an answer that it lacks.

    Answers are spelt for a data set of that `format`, and do not depend on the order of the members.
    """
    match = finest(member.vocabulary.match for member in members)
    normalise, answer_lists = NORMALISERS[match], [member.vocabulary.answers for member in members]
    spellings = {normalise(answer): answer for answer in sorted(itertools.chain(*answer_lists))}
    numbers = {key: number for number, key in enumerate(spellings)}
    columns = [torch.tensor([numbers[normalise(answer)] for answer in own], device=device) for own in answer_lists]
    batches = own_share(members[0].examples.in_order(_BATCH_SIZE))
    best = np.zeros(len(members[0].examples), np.int64)
    probabilities = np.zeros(len(best))
    with progress_bar("questions", sum(map(len, batches))) as bar:
        loaded = zip(*(member.examples.load(batches, device) for member in members), strict=True)
        for rows, inputs in zip(batches, loaded, strict=True):
            # Float64, or confident sigmoids would tie at 1.
            votes = torch.zeros(len(rows), len(numbers), dtype=torch.float64, device=device)
            for member, own, (_, batch) in zip(members, columns, inputs, strict=True):
                votes.index_add_(1, own, member.model.probabilities(member.model.eval()(batch).logits.double()))
            best[rows] = votes.argmax(dim=1).cpu().numpy()
            probabilities[rows] = votes.amax(dim=1).cpu().numpy() / len(members)
            bar.update(len(rows))
    answers = [spelt_for(format, answer) for answer in spellings.values()]
    chosen = [answers[number] for number in np.sum(gathered(best), axis=0)]
    return Predictions(chosen, np.sum(gathered(probabilities), axis=0))
