"""The usual training loop around a head's plain form, in float32, on freely shuffled batches that are in memory."""

import dataclasses
import gc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks import plain_captioners
from benchmarks.measuring import seconds
from benchmarks.plain_heads import PLAIN
from regionfeat.data.dataset.reader import Dataset
from regionfeat.train.batch import Batch, Graphs
from regionfeat.train.heads.layers import with_torchs_dropout
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.run import Run

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamax": torch.optim.Adamax, "rmsprop": torch.optim.RMSprop}
_WARM_UP_STEPS, _TIMED_STEPS = 2, 3


def _padded(batch: Batch, words: int) -> Batch:
    extra = words - batch.words.shape[1]
    padded = {name: functional.pad(getattr(batch, name), (0, extra)) for name in ("words", "word_mask")}
    if batch.question_graphs:
        paddings = [(0, 0, 0, extra), (0, 0), (0, extra), (0, 0)]
        padded["question_graphs"] = Graphs(*map(functional.pad, batch.question_graphs, paddings))
    return dataclasses.replace(batch, **padded)


def epoch_seconds(run: Path, dataset: Path, device: str = "cpu") -> float:
    """With that run's network and recipe, scaled up from a few warm steps. Start-up and saving are left out."""
    opened = Run(run, place := torch.device(device))
    name, settings, recipe = opened.manifest.head, opened.settings, opened.manifest.schedule
    model, examples = with_torchs_dropout(opened.model).train(), opened.examples(Dataset(dataset))
    optimizer = _OPTIMIZERS[recipe.optimizer](model.parameters(), recipe.learning_rate)

    def step(rows: Rows, batch: Batch) -> float:
        if name in PLAIN:
            loss = model.loss(PLAIN[name](model, _padded(batch, settings.most_words)), examples.targets(rows, place))
        else:
            loss = plain_captioners.losses(name, model, batch).mean()
        optimizer.zero_grad()
        loss.backward()
        if settings.clip:
            nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()
        return loss.item()

    order = np.random.default_rng(0).permutation(len(examples))
    batches = list(examples.load(list(np.resize(order, (_WARM_UP_STEPS + _TIMED_STEPS, recipe.batch_size))), place))
    gc.freeze()
    times = [seconds(partial(step, *batch)) for batch in batches]
    return float(np.median(times[_WARM_UP_STEPS:])) * len(examples) / recipe.batch_size
