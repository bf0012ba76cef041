"""Stopping a training job, comparing what two have written, and passing a run on."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from regionfeat.train.engine import loop
from regionfeat.train.engine.schedules import Schedule


@contextmanager
def watched_steps(stop_at=None):
    """Yields the steps that are taken, counted from 0. Ctrl-C comes in the middle of step `stop_at`."""
    taken = []

    def rate(self, step, original=Schedule.rate):
        if step == stop_at:
            raise KeyboardInterrupt
        taken.append(step)
        return original(self, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Schedule, "rate", rate)
        yield taken


@contextmanager
def stopped_at(step):
    """The job within saves whenever it can, and must be ended by Ctrl-C."""
    with pytest.MonkeyPatch.context() as patch, watched_steps(step):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            yield


def same_weights(first, second):
    return all(
        torch.equal(ours[key], theirs[key])
        for name in ("best.safetensors", "last.safetensors")
        for ours, theirs in [(load_file(first / name), load_file(second / name))]
        for key in ours
    )


def send(run, to):
    """Copies just those of its files that the manual tells one to give a colleague."""
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    to.mkdir(parents=True)
    for name in re.findall(r"^\| `(\w+\.\w+)` \|", manual.partition("## Sharing a run")[2], re.MULTILINE):
        if (run / name).exists():
            shutil.copy(run / name, to)
    return to
