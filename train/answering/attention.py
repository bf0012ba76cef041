"""Runs a head and keeps its attention, in one form for every head."""

import torch
from torch import Tensor

from regionfeat.data.dataset.answers import spelt_for
from regionfeat.train.answering.answer import Attention, Candidate, Explanation
from regionfeat.train.batch import UNKNOWN, Batch
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.run import Run
from regionfeat.train.settings import Settings

_BATCH_SIZE = 64
_CANDIDATES = 5


@torch.no_grad()
def explain(run: Run, examples: Examples, format: str) -> list[Explanation]:
    """One for each example, in their order. Answers are spelt for a data set of that `format`."""
    found = {}
    for rows, batch in examples.load(examples.in_order(_BATCH_SIZE), run.device):
        logits, maps = run.model(batch)
        maps = {name: weights for name, weights in maps.items() if weights.shape[:1] == logits.shape[:1]}
        # Float64, as in `predict`, or confident sigmoids would tie at 1.
        chances, numbers = run.model.probabilities(logits.double()).sort(dim=1, descending=True, stable=True)
        for place, row in enumerate(rows.tolist()):
            answers = (
                spelt_for(format, run.vocabulary.answers[number]) for number in numbers[place, :_CANDIDATES].tolist()
            )
            found[row] = Explanation(
                list(map(Candidate, answers, chances[place, :_CANDIDATES].tolist())),
                _attention({name: weights[place] for name, weights in maps.items()}, batch, place, run.settings),
                (batch.words[place, batch.word_mask[place]] != UNKNOWN).tolist(),
            )
    return [found[row] for row in range(len(examples))]


def _attention(maps: dict[str, Tensor], batch: Batch, place: int, settings: Settings) -> Attention:
    """`maps` are those of the batch's question at `place`."""
    image, nothing = batch.image_of[place], torch.zeros(0)
    real = batch.region_mask[image]
    # A user's own head may have no such map, or one of another shape.
    can_be_drawn = settings.uses_regions and maps.get("regions", nothing).shape == real.shape
    regions = maps["regions"][real] if can_be_drawn else nothing
    words = asked = seen = nothing
    if levels := [weights for name, weights in maps.items() if name.endswith("level: words")]:
        words = torch.stack(levels).mean(dim=0)  # since the last level alone is often close to even
    if batch.question_graphs and batch.image_graphs and "hyperedge pairs" in maps:
        # Pairs are (glimpses, the question's hyperedges, the image's items). Glimpses and branches count alike.
        branches = [pairs.mean(dim=0) for name, pairs in maps.items() if name.endswith("pairs")]
        asked = torch.stack([pairs.sum(dim=1) for pairs in branches]).mean(dim=0)
        words = asked @ batch.question_graphs.members[place]
        if (batch.image_graphs.members[image] > 0).any():
            seen = maps["hyperedge pairs"].mean(dim=0).sum(dim=0)
    return Attention(regions.tolist(), words[: batch.lengths[place]].tolist(), asked.tolist(), seen.tolist())
