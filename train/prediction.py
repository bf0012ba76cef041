"""A head's answers to questions."""

import numpy as np
import torch

from regionfeat.data.progress import Progress
from regionfeat.train.examples import Examples
from regionfeat.train.heads.base import Head

_BATCH_SIZE = 256


@torch.no_grad()
def predict(model: Head, examples: Examples, answers: list[str], device: torch.device) -> list[str]:
    """The most probable of `answers` for each question, in the examples' order."""
    model.eval()
    best = np.empty(len(examples), np.int64)
    done = 0
    with Progress(len(examples), "questions") as progress:
        for rows, batch in examples.load(examples.in_order(_BATCH_SIZE), device):
            best[rows] = model(batch).logits.argmax(dim=1).cpu().numpy()
            progress.update(done := done + len(rows))
    return [answers[number] for number in best.tolist()]
