"""The one training loop. A task supplies the model, the batches, the loss and the validation.

A resumed job ends with the same weights as an unbroken one.
"""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.run_files import LAST, has_finished, write_metrics
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.engine.checkpoints import Position, load_training_state, save_training_state
from regionfeat.train.engine.optimizers import Optimizer
from regionfeat.train.engine.schedules import Schedule

Batch = TypeVar("Batch")

CHECKPOINT_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Loss(NamedTuple):
    terms: dict[str, Tensor]  # whose sum is minimised. Each is logged under its name in `Metrics`.
    weight: float = 1.0  # in the logged means


class Task(ABC, Generic[Batch]):
    model: nn.Module
    arithmetic = Arithmetic()  # The loop applies its products, and `losses` its autocast.
    clip: float | None = None  # the gradient's largest norm
    checkpoints_mid_epoch = True  # which needs an epoch's batches to depend on no earlier draw
    logs_each_checkpoint = False
    loss_digits = 5
    divergence_cure = "Try a lower learning rate"

    @abstractmethod
    def batches(self, epoch: int, skipped: int) -> Iterator[Batch]:
        """One for each step of the epoch, after the first `skipped`. Epochs count from 0."""

    @abstractmethod
    def losses(self, batch: Batch, step: int) -> Iterator[Loss]:
        """One for each piece of the batch. Its gradient is accumulated before the next is asked for."""

    def combine(self, logged: list[Tensor]) -> None:
        """Add other workers' gradients and losses to these, if `losses` has not."""

    def total_weight(self, steps: int) -> float:
        """That of the losses since the last line of metrics."""
        return steps

    def weights(self) -> dict[str, Tensor]:
        """What a checkpoint must hold."""
        return self.model.state_dict()

    def validate(self, metrics: Metrics) -> Metrics:
        """Add the epoch's score, if the task has one."""
        return metrics

    def has_stalled(self, history: list[Metrics]) -> bool:
        return False

    def end_epoch(self, history: list[Metrics]) -> None:
        """Comes before the epoch's checkpoint is written."""


class Trainer(Generic[Batch]):
    """Keeps its checkpoint and its metrics in `folder`, if it has one."""

    def __init__(self, task: Task[Batch], optimizer: Optimizer, schedule: Schedule, folder: Path | None = None) -> None:
        self.task, self.optimizer, self.schedule, self.folder = task, optimizer, schedule, folder
        self.position, self.shows_progress = Position(), True

    def resume(self, folder: Path) -> None:
        """From the folder's checkpoint, if it has one."""
        if (folder / LAST).exists():
            self.position = load_training_state(folder / LAST, self.task.weights(), self.optimizer)
            if self.folder:
                _log.info("Resuming after step %s of %s", f"{self.position.step:,}", f"{self.schedule.steps:,}")
                write_metrics(self.folder, self.position.history)  # which mends a damaged file

    def fit(self) -> list[Metrics]:
        """Train to the end of the schedule, or until the task has stalled."""
        history = self.position.history
        while not has_finished(history):
            started, epoch = time.monotonic(), sum(line.epoch is not None for line in history)
            self._train_epoch(epoch)
            with self.task.arithmetic.float32_products():
                metrics = self.task.validate(self._mean_losses())
            history.append(replace(metrics, epoch=epoch + 1, seconds=round(time.monotonic() - started, 2)))
            if epoch + 1 == self.schedule.epochs or self.task.has_stalled(history):
                history[-1] = replace(history[-1], final=True)
            self.task.end_epoch(history)
            self._save()
        return history

    def step(self, batch: Batch) -> None:
        """One update of the weights."""
        position, task = self.position, self.task
        self.optimizer.zero_grad()
        logged: dict[str, Tensor] = {}
        with task.arithmetic.products():
            for terms, weight in task.losses(batch, position.step):
                torch.stack(list(terms.values())).sum().backward()
                for name, term in terms.items():
                    logged[name] = logged.get(name, 0) + term.detach().double() * weight
        watched = list(logged.values())
        task.combine(watched)
        if task.clip is not None:
            watched.append(nn.utils.clip_grad_norm_(task.model.parameters(), task.clip, foreach=True).double())
        values = torch.stack(watched).tolist()  # the step's one wait for the device
        if not all(map(math.isfinite, values)):
            raise RegionfeatError(
                f"training diverged: the loss or its gradient is not finite at step {position.step + 1:,}. "
                f"{task.divergence_cure}"
            )
        self.optimizer.step(self.schedule.rate(position.step))
        position.step += 1
        for name, value in zip(logged, values, strict=False):
            position.sums[name] = position.sums.get(name, 0) + value

    def _train_epoch(self, epoch: int) -> None:
        skipped = self.position.step - epoch * self.schedule.steps_per_epoch
        unit = "steps" if self.schedule.epochs == 1 else f"steps of epoch {epoch + 1}"
        self.task.model.train()
        saved = time.monotonic()
        batches = self.task.batches(epoch, skipped)
        for batch in (
            progress(batches, unit, self.schedule.steps_per_epoch - skipped) if self.shows_progress else batches
        ):
            self.step(batch)
            is_due = time.monotonic() - saved >= CHECKPOINT_SECONDS
            if is_due and self.task.checkpoints_mid_epoch and self.position.step % self.schedule.steps_per_epoch:
                if self.task.logs_each_checkpoint:
                    self.position.history.append(self._mean_losses())
                self._save()
                saved = time.monotonic()

    def _mean_losses(self) -> Metrics:
        """Since the last line of metrics."""
        position = self.position
        weight = self.task.total_weight(position.step - (position.history[-1].step if position.history else 0))
        means = {name: round(total / weight, self.task.loss_digits) for name, total in position.sums.items()}
        position.sums = {}
        return replace(Metrics(step=position.step), **means)

    def _save(self) -> None:
        if self.folder:
            write_metrics(self.folder, self.position.history)
            save_training_state(self.folder / LAST, self.task.weights(), self.optimizer, self.position)
