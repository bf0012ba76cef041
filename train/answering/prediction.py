"""The answers of one head, or of several together."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from regionfeat.data.dataset.answers import NORMALISERS, finest, spelt_for
from regionfeat.data.io.progress import Progress
from regionfeat.train.heads.base import Head
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.vocabulary import Vocabulary

_BATCH_SIZE = 256


class Voter(NamedTuple):
    """A head, the questions in its own numbers, and those numbers' words and answers."""

    model: Head
    examples: Examples
    vocabulary: Vocabulary


@torch.no_grad()
def predict(voters: Sequence[Voter], device: torch.device, format: str) -> list[str]:
    """For each question, the answer with the highest mean probability. A head gives 0 to an answer that it lacks.

    Answers are spelt for a data set of that `format`, and do not depend on the order of the voters.
    """
    match = finest(voter.vocabulary.match for voter in voters)
    normalise, answer_lists = NORMALISERS[match], [voter.vocabulary.answers for voter in voters]
    spellings = {normalise(answer): answer for answer in sorted(itertools.chain(*answer_lists))}
    numbers = {key: number for number, key in enumerate(spellings)}
    columns = [torch.tensor([numbers[normalise(answer)] for answer in own], device=device) for own in answer_lists]
    batches = voters[0].examples.in_order(_BATCH_SIZE)
    best = np.empty(len(voters[0].examples), np.int64)
    with Progress(len(best), "questions") as progress:
        loaded = zip(*(voter.examples.load(batches, device) for voter in voters), strict=True)
        for number, (rows, inputs) in enumerate(zip(batches, loaded, strict=True)):
            # Float64, or confident sigmoids would tie at 1.
            votes = torch.zeros(len(rows), len(numbers), dtype=torch.float64, device=device)
            for voter, own, (_, batch) in zip(voters, columns, inputs, strict=True):
                votes.index_add_(1, own, voter.model.probabilities(voter.model.eval()(batch).logits.double()))
            best[rows] = votes.argmax(dim=1).cpu().numpy()
            progress.update(number * _BATCH_SIZE + len(rows))
    answers = [spelt_for(format, answer) for answer in spellings.values()]
    return [answers[number] for number in best.tolist()]
