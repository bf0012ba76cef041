"""The steps of training, in one process or in each of several."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.utils.events import EventStorage
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from regionfeat.data.errors import DamagedError, RegionfeatError, UnreadableImageError
from regionfeat.data.io.checksums import BLANK_CHECKSUM, read_checked, write_with_checksum
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.io.progress import Progress
from regionfeat.data.manifests.run_files import LAST, read_metrics, write_metrics
from regionfeat.data.regions import Labels
from regionfeat.train.detector.examples import NO_LABEL, Example
from regionfeat.train.detector.network import ATTRIBUTE_HEAD, Sample, TrainableDetector, load_sample
from regionfeat.train.detector.presets import DetectorSettings
from regionfeat.train.detector.start import Start

CHECKPOINT_SECONDS = 60.0

_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.0005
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


def run_steps(job: Job, model: TrainableDetector, rank: int = 0, workers: int = 1) -> None:
    """Train from the last checkpoint to the end. Only rank 0 writes."""
    settings, share = job.settings, job.batch_size // workers
    optimizer = _optimizer(model)
    first = restore(job.out, model, optimizer)
    history = [line for line in read_metrics(job.out) if line["step"] <= first]
    network = DistributedDataParallel(model.train(), broadcast_buffers=False) if workers > 1 else model.train()
    draws = _draws(job, range(first * job.batch_size + rank, settings.steps * job.batch_size, workers))
    samples = look_ahead(lambda draw: _load(draw, settings.size), draws, _LOADING_THREADS)
    sums: dict[str, Tensor] = {}
    saved_step, saved_at = first, time.monotonic()
    with closing(samples), Progress(settings.steps - first, "steps") as progress:
        for step in range(first + 1, settings.steps + 1):
            for turn in range(share):
                draw, sample = next(samples)
                torch.manual_seed(draw.seed)
                # detectron2 insists on somewhere to log, and would keep a million values of each kind.
                with EventStorage(), network.no_sync() if workers > 1 and turn < share - 1 else nullcontext():
                    losses = _finite_losses(network, sample.result(), step)
                    (torch.stack(list(losses.values())).sum() / share).backward()
                sums = {name: sums.get(name, 0) + loss.detach() / share for name, loss in losses.items()}
            for group in optimizer.param_groups:
                group["lr"] = settings.rate_at(step - 1)
            optimizer.step()
            optimizer.zero_grad()
            if rank == 0:
                progress.update(step - first)
                if step == settings.steps or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                    history.append({"step": step} | {name: float(sums[name]) / (step - saved_step) for name in sums})
                    write_metrics(job.out, history)
                    _save(job.out, model, optimizer, step)
                    sums, saved_step, saved_at = {}, step, time.monotonic()
    if workers > 1:
        distributed.barrier()


def restore(out: Path, model: TrainableDetector, optimizer: torch.optim.Optimizer | None = None) -> int:
    """Load the last checkpoint, if there is one, and return how many steps it had taken."""
    if not (out / LAST).exists():
        return 0
    read_checked(out / LAST, required=False, cure="restore it, or start again with --overwrite")
    try:
        with safe_open(out / LAST, "pt") as file:
            notes, state = file.metadata(), {}
            for number, (name, parameter) in enumerate(model.trained_parameters().items()):
                parameter.detach().copy_(file.get_tensor(name))
                state[number] = {key: file.get_tensor(f"{name}/{key}").clone() for key in json.loads(notes["moments"])}
    except (SafetensorError, RuntimeError) as error:
        raise DamagedError(out / LAST, "is damaged", "restore it, or start again with --overwrite") from error
    if optimizer:
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return int(notes["step"])


def _save(out: Path, model: TrainableDetector, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Frozen weights are left out: a resumed job reads them from where it first did."""
    tensors: dict[str, Tensor] = {}
    for name, parameter in model.trained_parameters().items():
        moments = optimizer.state[parameter]
        tensors |= {name: parameter.detach(), **{f"{name}/{key}": moment for key, moment in moments.items()}}
    notes = {"step": str(step), "moments": json.dumps(list(moments)), "checksum": BLANK_CHECKSUM}
    write_with_checksum(out / LAST, save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, notes))


def _optimizer(model: TrainableDetector) -> torch.optim.Optimizer:
    parameters = model.trained_parameters().values()
    if model.settings.optimizer == "adam":
        return torch.optim.Adam(parameters, fused=True)
    return torch.optim.SGD(parameters, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY)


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


def _finite_losses(network: torch.nn.Module, sample: Sample, step: int) -> dict[str, Tensor]:
    try:
        losses: dict[str, Tensor] = network(sample)
        if torch.stack(list(losses.values())).isfinite().all():
            return losses
    except FloatingPointError:  # from the RPN
        pass
    raise RegionfeatError(
        f"training diverged at step {step:,}; start again with --overwrite and a lower --learning-rate"
    )
