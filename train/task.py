"""A head or a captioner on the training engine: seeded batches, mixed precision, and keeping the best epoch.

Every random draw is seeded by the run's seed and the epoch or step, so a run can resume in the middle of an epoch.
"""

import dataclasses
import logging
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import distributed

from regionfeat.data.errors import SettingError
from regionfeat.data.manifests.run_files import BEST, CURVES, best_epoch, score_in_words
from regionfeat.data.manifests.schemas import Metrics, Sizes
from regionfeat.train.batch import Batch
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.engine.checkpoints import save_weights
from regionfeat.train.engine.devices import repeatable
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.optimizers import Optimizer
from regionfeat.train.engine.schedules import Schedule
from regionfeat.train.engine.workers import run_in_workers, sum_over_workers
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.models import model_class
from regionfeat.train.settings import HeadChoice, Recipe, Settings

_NOT_IMPORTABLE = "workers cannot import this head; put its class in a file, and name it as FILE.py:CLASS"

_log = logging.getLogger(__name__)


class Step(NamedTuple):
    """A worker's share of a batch."""

    rows: Rows
    inputs: Batch
    share: float  # of the batch's rows
    size: int  # of the whole batch


class Objective(Protocol):
    """The data, and what is asked of the model."""

    training: Examples
    validation: Examples | None

    def loss(self, model: Any, rows: Rows, batch: Batch) -> torch.Tensor: ...

    def validate(self, model: Any, device: torch.device, metrics: Metrics) -> Metrics: ...


@dataclass
class HeadTask(Task[Step]):
    """`model` is on `device`. `replace_old_run` is called once there is an epoch to put in that run's place."""

    run: Path
    model: torch.nn.Module
    objective: Objective
    settings: Settings
    recipe: Recipe
    device: torch.device
    arithmetic: Arithmetic = dataclasses.field(default_factory=Arithmetic)
    replace_old_run: Callable[[], None] | None = None
    rank: int = 0  # Only the first worker writes.
    workers: int = 1

    divergence_cure = "Try a lower --set learning_rate; any earlier checkpoints are kept"

    def __post_init__(self) -> None:
        self.clip = self.settings.clip or torch.inf
        self.checkpoints_mid_epoch = self.replace_old_run is None

    def trainer(self) -> Trainer[Step]:
        recipe = self.recipe
        steps = math.ceil(len(self.objective.training) / recipe.batch_size)
        schedule = Schedule(recipe.learning_rate, recipe.decay, steps, recipe.epochs)
        optimizer = Optimizer(recipe.optimizer, self.model.parameters())
        trainer = Trainer(self, optimizer, schedule, None if self.rank else self.run)
        trainer.shows_progress = not self.rank
        return trainer

    def batches(self, epoch: int, skipped: int) -> Iterator[Step]:
        examples, random = self.objective.training, np.random.default_rng([self.settings.seed, epoch])
        batches = examples.shuffled(self.recipe.batch_size, random)[skipped:]
        shares = [np.array_split(rows, self.workers)[self.rank] for rows in batches]
        # A worker that a short batch leaves no row takes another's, with no weight.
        read = [own if len(own) else rows[:1] for own, rows in zip(shares, batches, strict=True)]
        for (own, inputs), share, rows in zip(examples.load(read, self.device), shares, batches, strict=True):
            yield Step(own, inputs, len(share) / len(rows), len(rows))

    def losses(self, batch: Step, step: int) -> Iterator[Loss]:
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, step]).generate_state(self.rank + 1)[-1]))
        with self.arithmetic.autocast(self.device):
            loss = self.objective.loss(self.model, batch.rows, batch.inputs)
        yield Loss({"loss": loss * batch.share}, weight=batch.size)

    def combine(self, logged: list[torch.Tensor]) -> None:
        if self.workers > 1:
            sum_over_workers(self.model, logged)

    def total_weight(self, steps: int) -> float:
        return len(self.objective.training)

    def validate(self, metrics: Metrics) -> Metrics:
        for buffer in self.model.buffers() if self.workers > 1 else ():  # such as a batch norm's statistics
            distributed.broadcast(buffer, 0)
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
        if self.rank:
            return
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


def fit(task: HeadTask, resumes: bool) -> None:
    trainer = task.trainer()
    if resumes:
        trainer.resume(task.run)
    if task.workers > 1:
        distributed.barrier()  # or the first could write a checkpoint before another has read the last
    trainer.fit()


def fit_in_workers(task: HeadTask, resumes: bool, head: HeadChoice, sizes: Sizes) -> None:
    """Each worker builds the model anew, since some cannot be pickled."""
    weights = {name: tensor.cpu() for name, tensor in task.model.state_dict().items()}
    task.model.cpu()
    try:
        sent = pickle.dumps(head), pickle.dumps((dataclasses.replace(task, model=torch.nn.Module()), weights))
    except (AttributeError, pickle.PicklingError) as error:
        raise SettingError(_NOT_IMPORTABLE) from error
    run_in_workers(partial(_fit_as_worker, sent, sizes, resumes), task.device.type, task.workers)


def _fit_as_worker(sent: tuple[bytes, bytes], sizes: Sizes, resumes: bool, rank: int, _workers: int) -> None:
    try:
        head = pickle.loads(sent[0])
    except (AttributeError, ImportError) as error:
        raise SettingError(_NOT_IMPORTABLE) from error
    build = model_class(head).build  # first, since a user's file holds its settings' class too
    task, weights = pickle.loads(sent[1])
    task.rank, task.device = rank, torch.device(task.device.type, rank) if task.device.type == "cuda" else task.device
    with repeatable(task.device):
        task.model = build(task.settings, sizes)
        task.model.load_state_dict(weights)
        task.model.to(task.device)
        fit(task, resumes)


def _write_curves(run: Path, epoch: Metrics) -> None:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run may repeat an epoch, and the earlier record of it is then hidden.
    with SummaryWriter(str(run / CURVES), purge_step=epoch.step) as writer:
        for name, value in (("loss", epoch.loss), ("val_accuracy", epoch.val_accuracy), ("val_cider", epoch.val_cider)):
            if value is not None:
                writer.add_scalar(name, value, epoch.step)
