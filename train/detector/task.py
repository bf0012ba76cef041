"""The detector on the training engine, in one process or in each of several."""

import itertools
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.utils.events import EventStorage
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.regions import Labels
from regionfeat.train.detector.examples import NO_LABEL, Example
from regionfeat.train.detector.network import ATTRIBUTE_HEAD, Sample, TrainableDetector, load_sample
from regionfeat.train.detector.presets import DetectorSettings
from regionfeat.train.detector.standardising import standardised_inputs
from regionfeat.train.detector.start import Start
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.optimizers import Optimizer

_WEIGHT_DECAY = 0.0005
_LOADING_THREADS = 2


class Job(NamedTuple):
    """All that a worker needs."""

    out: Path
    start: Start
    labels: Labels
    settings: DetectorSettings
    batch_size: int
    examples: list[Example]

    def has_attributes(self) -> bool:
        return any((example.attributes != NO_LABEL).any() for example in self.examples)

    def build(self) -> TrainableDetector:
        model = self.start.build(self.labels, self.settings)
        if not self.has_attributes():  # Such data would teach a pretrained head that nothing has an attribute.
            model.freeze(ATTRIBUTE_HEAD)
        return model


class _Draw(NamedTuple):
    example: Example
    flip: bool
    seed: int


class _DetectorTask(Task[list[tuple[_Draw, Sample]]]):
    """A step's batch is this worker's share of its images."""

    model: TrainableDetector
    logs_each_checkpoint, loss_digits = True, 8
    divergence_cure = "Start again with --overwrite and a lower --learning-rate"

    def __init__(self, job: Job, model: TrainableDetector, rank: int, workers: int) -> None:
        self.job, self.model, self.rank, self.workers = job, model, rank, workers
        self.replica = DistributedDataParallel(model.train(), broadcast_buffers=False) if workers > 1 else None

    def weights(self) -> dict[str, Tensor]:
        """Frozen weights are left out: a resumed job reads them from where it first did."""
        return dict(self.model.trained_parameters())

    def batches(self, epoch: int, skipped: int) -> Iterator[list[tuple[_Draw, Sample]]]:
        settings, size = self.job.settings, self.job.batch_size
        draws = _draws(self.job, range(skipped * size + self.rank, settings.steps * size, self.workers))
        with closing(look_ahead(partial(_load, size=settings.size), draws, _LOADING_THREADS)) as samples:
            while batch := list(itertools.islice(samples, size // self.workers)):
                yield [(draw, sample.result()) for draw, sample in batch]

    def losses(self, batch: list[tuple[_Draw, Sample]], step: int) -> Iterator[Loss]:
        for draw, sample in batch:
            torch.manual_seed(draw.seed)
            is_last = draw is batch[-1][0]  # after which the workers' gradients are averaged
            # detectron2 insists on somewhere to log, and would keep a million values of each kind.
            with EventStorage(), self.replica.no_sync() if self.replica and not is_last else nullcontext():
                try:
                    losses: dict[str, Tensor] = (self.replica or self.model)(sample)
                except FloatingPointError as error:  # from the RPN
                    raise RegionfeatError(f"training diverged at step {step + 1:,}. {self.divergence_cure}") from error
                yield Loss({name: loss / len(batch) for name, loss in losses.items()})


def run_steps(job: Job, model: TrainableDetector, rank: int = 0, workers: int = 1) -> None:
    """Train from the last checkpoint to the end. Only rank 0 writes."""
    task = _DetectorTask(job, model, rank, workers)
    trainer = Trainer(task, _optimizer(model), job.settings.schedule(), job.out if rank == 0 else None)
    trainer.shows_progress = rank == 0
    trainer.resume(job.out)
    trainer.fit()


def run_as_worker(job: Job, device_type: str, rank: int, workers: int) -> None:
    model = job.build().to(device_type)
    with standardised_inputs(model, job.examples):
        run_steps(job, model, rank, workers)


def _optimizer(model: TrainableDetector) -> Optimizer:
    method = model.settings.optimizer
    return Optimizer(method, model.trained_parameters().values(), _WEIGHT_DECAY if method == "sgd" else 0.0)


def _draws(job: Job, positions: range) -> Iterator[_Draw]:
    """A position in the run decides its photo and all its randomness, whoever takes it and however often."""
    shuffled_epoch, order = -1, np.arange(0)
    for position in positions:
        epoch, place = divmod(position, len(job.examples))
        if epoch != shuffled_epoch:
            shuffled_epoch, order = (
                epoch,
                np.random.default_rng([job.settings.seed, 0, epoch]).permutation(len(job.examples)),
            )
        random = np.random.default_rng([job.settings.seed, 1, position])
        yield _Draw(job.examples[order[place]], random.random() < 0.5, int(random.integers(2**32)))


def _load(draw: _Draw, size: int) -> Sample:
    try:
        return load_sample(draw.example, size, draw.flip)
    except UnreadableImageError as error:
        raise RegionfeatError(
            f"{draw.example.path} can no longer be read ({error}); restore it, and run again"
        ) from error
