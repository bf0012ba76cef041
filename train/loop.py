"""The one training loop.

Every random draw is seeded by the run's seed and the epoch or step. So a checkpoint needs no generator's state, and
a resumed run ends with the same weights as an unbroken one.
"""

import logging
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.progress import Progress
from regionfeat.data.run import BEST, LAST, best_epoch, write_metrics
from regionfeat.train.checkpoints import load_checkpoint, save_checkpoint
from regionfeat.train.examples import Examples
from regionfeat.train.heads.base import Head
from regionfeat.train.prediction import predict
from regionfeat.train.schedule import Schedule
from regionfeat.train.scores import answer_scores, percent
from regionfeat.train.settings import Settings

CHECKPOINT_SECONDS = 60.0

_log = logging.getLogger(__name__)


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
    model: Head
    settings: Settings
    schedule: Schedule
    answers: list[str]
    training: Examples
    validation: Examples | None
    device: torch.device

    def __post_init__(self) -> None:
        self.optimizer = _optimizer(self.model, self.settings)
        self.position = Position()
        if (self.run / LAST).exists():
            self.position = Position(**load_checkpoint(self.run / LAST, self.model, self.optimizer))
            _log.info("Resuming after step %s of %s", f"{self.position.step:,}", f"{self.schedule.steps:,}")

    def fit(self) -> list[dict[str, Any]]:
        """Train to the end of the schedule, or until the score stops rising. Returns each epoch's metrics."""
        epochs = self.position.epochs
        while len(epochs) < self.schedule.epochs and not self._has_stalled():
            started = time.monotonic()
            self._train_epoch(len(epochs))
            metrics: dict[str, Any] = {"epoch": len(epochs) + 1, "step": self.position.step}
            metrics["loss"] = round(self.position.loss_sum / len(self.training), 5)
            if self.validation:
                predictions = predict(self.model, self.validation, self.answers, self.device)
                metrics["val_accuracy"] = percent(answer_scores(predictions, self.validation.references))
            epochs.append({**metrics, "seconds": round(time.monotonic() - started, 2)})
            self.position.loss_sum = 0.0

            if best_epoch(epochs) is epochs[-1]:
                save_checkpoint(self.run / BEST, self.model, epochs[-1])
            write_metrics(self.run, epochs)
            self._save()
            score = f", validation accuracy {metrics['val_accuracy']:.1f}%" if self.validation else ""
            _log.info("Epoch %d of %d: loss %.3f%s", len(epochs), self.schedule.epochs, metrics["loss"], score)
        return epochs

    def _train_epoch(self, epoch: int) -> None:
        position, seed = self.position, self.settings.seed
        batches = self.training.shuffled(self.schedule.batch_size, np.random.default_rng([seed, epoch]))
        batches = batches[position.step - epoch * self.schedule.steps_per_epoch :]
        self.model.train()
        saved = time.monotonic()
        with Progress(len(batches), f"steps of epoch {epoch + 1}") as progress:
            for done, (rows, batch) in enumerate(self.training.load(batches, self.device), start=1):
                torch.manual_seed(int(np.random.SeedSequence([seed, epoch, position.step]).generate_state(1)[0]))
                for group in self.optimizer.param_groups:
                    group["lr"] = self.schedule.rate(position.step)

                loss = self.model.loss(self.model(batch).logits, self.training.targets(rows, self.device))
                self.optimizer.zero_grad()
                loss.backward()
                norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip or torch.inf)
                if not (loss + norm).isfinite():
                    raise RegionfeatError(
                        f"the loss or its gradient is not finite at step {position.step + 1:,}; the checkpoints from "
                        f"before are kept in {self.run}. Try a lower --set learning_rate"
                    )
                self.optimizer.step()

                position.step += 1
                position.loss_sum += loss.item() * len(rows)
                progress.update(done)
                if time.monotonic() - saved >= CHECKPOINT_SECONDS:
                    self._save()
                    saved = time.monotonic()

    def _has_stalled(self) -> bool:
        """Scores wander while the rate is high, so only the second half of the schedule counts against patience."""
        epochs = self.position.epochs
        if not (epochs and self.settings.patience):
            return False
        return len(epochs) - max(best_epoch(epochs)["epoch"], self.schedule.epochs // 2) >= self.settings.patience

    def _save(self) -> None:
        save_checkpoint(self.run / LAST, self.model, asdict(self.position), self.optimizer)


def _optimizer(model: Head, settings: Settings) -> torch.optim.Optimizer:
    if settings.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), fused=True)
    return torch.optim.Adamax(model.parameters())
