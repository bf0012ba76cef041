"""Against torch's own classes."""

import copy
from functools import partial

import pytest
import torch

from regionfeat.train.engine.optimizers import Optimizer


@pytest.mark.parametrize(
    ("method", "decay", "theirs"),
    [
        ("adam", 0.0, torch.optim.Adam),
        ("adam", 0.1, torch.optim.AdamW),
        ("adamax", 0.0, torch.optim.Adamax),
        ("rmsprop", 0.0, torch.optim.RMSprop),
        ("sgd", 0.1, partial(torch.optim.SGD, momentum=0.9)),
    ],
)
def test_it_takes_torchs_steps_and_keeps_torchs_state(method, decay, theirs):
    torch.manual_seed(0)
    model = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(2))
    twin, ours = copy.deepcopy(model), Optimizer(method, model.parameters(), decay)
    reference = theirs(twin.parameters(), lr=0.1, weight_decay=decay)
    for step, inputs in enumerate(torch.randn(6, 4, 3)):
        for network, optimizer in ((model, ours), (twin, reference)):
            optimizer.zero_grad()
            network[step % 3 == 2](inputs).square().sum().backward()  # so that some have no gradient
        ours.step(0.1)
        reference.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(ours.state, reference.state_dict()["state"])
