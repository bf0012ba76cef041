"""The one training loop.

Every random draw is seeded by the run's seed and the epoch or step. So a checkpoint needs no generator's state, and
a resumed run ends with the same weights as an unbroken one.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.progress import Progress
from regionfeat.data.manifests.run_files import (
    BEST,
    LAST,
    best_epoch,
    has_finished,
    score_in_words,
    validation_score,
    write_metrics,
)
from regionfeat.train.batch import Batch
from regionfeat.train.curves import write_curves
from regionfeat.train.engine.checkpoints import load_checkpoint, save_checkpoint
from regionfeat.train.engine.devices import autocast
from regionfeat.train.engine.schedules import Schedule
from regionfeat.train.inputs.examples import Examples, Rows
from regionfeat.train.settings import Settings

CHECKPOINT_SECONDS = 60.0

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamax": torch.optim.Adamax,
    "rmsprop": torch.optim.RMSprop,
}

_log = logging.getLogger(__name__)


class Task(Protocol):
    """The data, and what is asked of the model."""

    score_name: str
    training: Examples
    validation: Examples | None

    def loss(self, model: Any, rows: Rows, batch: Batch) -> torch.Tensor: ...

    def validate(self, model: Any, device: torch.device) -> float: ...


@dataclass
class Position:
    """How far a run has got. Saved with the last checkpoint."""

    step: int = 0
    loss_sum: float = 0.0  # within the epoch
    epochs: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Trainer:
    """Trains `model`, which is on `device`, keeping its checkpoints and metrics in `run`."""

    run: Path
    model: torch.nn.Module
    settings: Settings
    schedule: Schedule
    task: Task
    device: torch.device
    replace_old_run: Callable[[], None] | None = None  # called once there is an epoch to put in its place

    def __post_init__(self) -> None:
        self.optimizer = _OPTIMIZERS[self.schedule.recipe.optimizer](self.model.parameters())
        self.position = Position()
        if (self.run / LAST).exists() and not self.replace_old_run:
            self.position = Position(**load_checkpoint(self.run / LAST, self.model, self.optimizer))
            _log.info("Resuming after step %s of %s", f"{self.position.step:,}", f"{self.schedule.steps:,}")

    def fit(self) -> list[dict[str, Any]]:
        """Train to the end of the schedule, or until the score stops rising. Returns each epoch's metrics."""
        epochs = self.position.epochs
        if epochs:
            write_metrics(self.run, epochs)  # which mends a damaged file
        while not has_finished(epochs):
            started = time.monotonic()
            self._train_epoch(len(epochs))
            metrics: dict[str, Any] = {"epoch": len(epochs) + 1, "step": self.position.step}
            metrics["loss"] = round(self.position.loss_sum / len(self.task.training), 5)
            if self.task.validation:
                metrics[f"val_{self.task.score_name}"] = self.task.validate(self.model, self.device)
            epochs.append({**metrics, "seconds": round(time.monotonic() - started, 2)})
            self.position.loss_sum = 0.0
            if len(epochs) == self.schedule.recipe.epochs or self._has_stalled():
                epochs[-1]["final"] = True

            if self.replace_old_run:
                self.replace_old_run()
                self.replace_old_run = None
            if best_epoch(epochs) is epochs[-1]:
                save_checkpoint(self.run / BEST, self.model, epochs[-1])
            write_metrics(self.run, epochs)
            write_curves(self.run, epochs[-1])
            self._save()
            score = f", validation {score_in_words(metrics)}" if self.task.validation else ""
            _log.info("Epoch %d of %d: loss %.3f%s", len(epochs), self.schedule.recipe.epochs, metrics["loss"], score)
        return epochs

    def step(self, rows: Rows, batch: Batch) -> None:
        """One update of the weights."""
        position = self.position
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, position.step]).generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(position.step)

        with autocast(self.device, self.settings.precision):
            loss = self.task.loss(self.model, rows, batch)
        self.optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip or torch.inf, foreach=True)
        if not (loss + norm).isfinite():
            kept = f"; the checkpoints from before are kept in {self.run}" if position.epochs else ""
            raise RegionfeatError(
                f"the loss or its gradient is not finite at step {position.step + 1:,}{kept}. "
                "Try a lower --set learning_rate"
            )
        self.optimizer.step()
        position.step += 1
        position.loss_sum += loss.item() * len(rows)

    def _train_epoch(self, epoch: int) -> None:
        random = np.random.default_rng([self.settings.seed, epoch])
        batches = self.task.training.shuffled(self.schedule.recipe.batch_size, random)
        batches = batches[self.position.step - epoch * self.schedule.steps_per_epoch :]
        self.model.train()
        saved = time.monotonic()
        with Progress(len(batches), f"steps of epoch {epoch + 1}") as progress:
            for done, (rows, batch) in enumerate(self.task.training.load(batches, self.device), start=1):
                self.step(rows, batch)
                progress.update(done)
                if time.monotonic() - saved >= CHECKPOINT_SECONDS and not self.replace_old_run:
                    self._save()
                    saved = time.monotonic()

    def _has_stalled(self) -> bool:
        epochs = self.position.epochs
        if not (self.task.validation and self.settings.patience):
            return False
        last_gain = max(epochs, key=validation_score)["epoch"]
        return len(epochs) - max(last_gain, self.schedule.first_judged_epoch) >= self.settings.patience

    def _save(self) -> None:
        save_checkpoint(self.run / LAST, self.model, asdict(self.position), self.optimizer)
