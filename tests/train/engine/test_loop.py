"""The engine alone, on a tiny task, against a plainly written loop."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from regionfeat.data.manifests.run_files import read_metrics
from regionfeat.train.engine.loop import Loss, Task, Trainer
from regionfeat.train.engine.optimizers import Optimizer
from regionfeat.train.engine.schedules import Schedule
from tests.train.runs import stopped_at, watched_steps

STEPS, EPOCHS, BATCH, RATE, CLIP = 4, 3, 6, 0.05, 0.5
INPUTS = torch.randn(STEPS * BATCH, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
TARGETS = INPUTS.sum(dim=1, keepdim=True).sin()


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1, bias=False)).double()


def epoch_rows(epoch):
    return torch.randperm(len(INPUTS), generator=torch.Generator().manual_seed(epoch)).split(BATCH)


def noisy(rows):
    """Uses the global generator, as dropout does."""
    return INPUTS[rows] + 0.1 * torch.randn(len(rows), 3, dtype=torch.float64)


class Regression(Task):
    clip, loss_digits = CLIP, 12

    def __init__(self, model, piece):
        self.model, self.piece = model, piece

    def batches(self, epoch, skipped):
        return iter(epoch_rows(epoch)[skipped:])

    def losses(self, batch, step):
        for inputs, targets in zip(noisy(batch).split(self.piece), TARGETS[batch].split(self.piece), strict=True):
            yield Loss({"loss": functional.mse_loss(self.model(inputs), targets, reduction="sum") / BATCH})


def fit(model, piece=BATCH, folder=None):
    schedule = Schedule(RATE, "linear", STEPS, EPOCHS)
    trainer = Trainer(Regression(model, piece), Optimizer("adam", model.parameters()), schedule, folder)
    if folder:
        trainer.resume(folder)
    return trainer.fit()


def assert_as_the_plain_loop(trained, history):
    model, losses, norms = network(), [], []
    optimizer = torch.optim.Adam(model.parameters())
    for step, rows in enumerate(rows for epoch in range(EPOCHS) for rows in epoch_rows(epoch)):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / (STEPS * EPOCHS))
        optimizer.zero_grad()
        loss = functional.mse_loss(model(noisy(rows)), TARGETS[rows])
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), CLIP))
        optimizer.step()
        losses.append(loss.detach())
    assert min(norms) < CLIP < max(norms)  # so that steps of both kinds are compared
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), atol=1e-10, rtol=0)
    means = torch.stack(losses).view(EPOCHS, STEPS).mean(dim=1).tolist()
    assert [line.loss for line in history] == pytest.approx(means, abs=1e-10)
    assert [(line.epoch, line.step, line.final) for line in history] == [(1, 4, False), (2, 8, False), (3, 12, True)]


@pytest.mark.parametrize("piece", [BATCH, 4, 1])
def test_a_batch_in_any_pieces_trains_as_the_plain_loop(piece):
    model = network()
    assert_as_the_plain_loop(model, fit(model, piece))


@pytest.mark.parametrize("stops", [[1], [4], [11], [2, 3, 9]], ids=str)
def test_a_stopped_job_resumes_and_ends_as_the_plain_loop(tmp_path, stops):
    for attempt, stop in enumerate(stops):
        with stopped_at(stop):
            fit(network(seed=attempt), 4, tmp_path)
    model = network(seed=99)  # Neither its weights nor the generator's state may count.
    with watched_steps() as taken:
        history = fit(model, 4, tmp_path)
    assert taken == list(range(stops[-1], STEPS * EPOCHS))
    assert read_metrics(tmp_path) == history
    assert_as_the_plain_loop(model, history)


def test_a_finished_job_takes_no_more_steps(tmp_path):
    fit(network(), folder=tmp_path)
    model = network(seed=99)
    with watched_steps() as taken:
        history = fit(model, folder=tmp_path)
    assert taken == []
    assert_as_the_plain_loop(model, history)
