"""A head or a captioner on the training engine: seeded batches, mixed precision, and keeping the best epoch.

Every random draw is seeded by the run's seed and the epoch or step, so a run can resume in the middle of an epoch.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from regionfeat.data.manifests.run_files import BEST, CURVES, best_epoch, score_in_words
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.train.batch import Batch
from regionfeat.train.engine.checkpoints import save_weights
from regionfeat.train.engine.devices import autocast
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.schedules import Schedule
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.settings import Recipe, Settings

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamax": torch.optim.Adamax,
    "rmsprop": torch.optim.RMSprop,
}

_log = logging.getLogger(__name__)


class Objective(Protocol):
    """The data, and what is asked of the model."""

    training: Examples
    validation: Examples | None

    def loss(self, model: Any, rows: Rows, batch: Batch) -> torch.Tensor: ...

    def validate(self, model: Any, device: torch.device, metrics: Metrics) -> Metrics: ...


@dataclass
class HeadTask(Task[tuple[Rows, Batch]]):
    """`model` is on `device`. `replace_old_run` is called once there is an epoch to put in that run's place."""

    run: Path
    model: torch.nn.Module
    objective: Objective
    settings: Settings
    recipe: Recipe
    device: torch.device
    replace_old_run: Callable[[], None] | None = None

    divergence_cure = "Try a lower --set learning_rate; any earlier checkpoints are kept"

    def __post_init__(self) -> None:
        self.clip = self.settings.clip or torch.inf
        self.checkpoints_mid_epoch = self.replace_old_run is None

    def trainer(self) -> Trainer[tuple[Rows, Batch]]:
        recipe = self.recipe
        steps = math.ceil(len(self.objective.training) / recipe.batch_size)
        schedule = Schedule(recipe.learning_rate, recipe.decay, steps, recipe.epochs)
        return Trainer(self, _OPTIMIZERS[recipe.optimizer](self.model.parameters()), schedule, self.run)

    def batches(self, epoch: int, skipped: int) -> Iterator[tuple[Rows, Batch]]:
        examples, random = self.objective.training, np.random.default_rng([self.settings.seed, epoch])
        return examples.load(examples.shuffled(self.recipe.batch_size, random)[skipped:], self.device)

    def losses(self, batch: tuple[Rows, Batch], step: int) -> Iterator[Loss]:
        rows, inputs = batch
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, step]).generate_state(1)[0]))
        with autocast(self.device, self.settings.precision):
            loss = self.objective.loss(self.model, rows, inputs)
        yield Loss({"loss": loss}, weight=len(rows))

    def total_weight(self, steps: int) -> float:
        return len(self.objective.training)

    def validate(self, metrics: Metrics) -> Metrics:
        return self.objective.validate(self.model, self.device, metrics) if self.objective.validation else metrics

    def has_stalled(self, history: list[Metrics]) -> bool:
        if not (self.objective.validation and self.settings.patience):
            return False
        scores = [epoch.score for epoch in history]
        last_gain = scores.index(max(scores)) + 1
        # Scores wander while a falling rate is still high, so only the second half counts against patience.
        first_counted = self.recipe.epochs // 2 if self.recipe.decay in ("linear", "cosine", "step") else 0
        return len(history) - max(last_gain, first_counted) >= self.settings.patience

    def end_epoch(self, history: list[Metrics]) -> None:
        if self.replace_old_run:
            self.replace_old_run()
            self.replace_old_run, self.checkpoints_mid_epoch = None, True
        epoch = history[-1]
        if best_epoch(history) is epoch:
            save_weights(self.run / BEST, self.weights(), epoch)
        if find_spec("tensorboard"):
            _write_curves(self.run, epoch)
        score = score_in_words(epoch.val_accuracy, epoch.val_cider)
        validation = f", validation {score}" if score else ""
        _log.info("Epoch %d of %d: loss %.3f%s", len(history), self.recipe.epochs, epoch.loss, validation)


def _write_curves(run: Path, epoch: Metrics) -> None:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run may repeat an epoch, and the earlier record of it is then hidden.
    with SummaryWriter(str(run / CURVES), purge_step=epoch.step) as writer:
        for name, value in (("loss", epoch.loss), ("val_accuracy", epoch.val_accuracy), ("val_cider", epoch.val_cider)):
            if value is not None:
                writer.add_scalar(name, value, epoch.step)
