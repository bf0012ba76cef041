import math
from typing import get_args

import pytest

from regionfeat.train.engine.schedules import Decay, Schedule

# The share of the highest rate, at each step of 760.
FORMULAS = {
    "constant": lambda step: 1,
    "linear": lambda step: min((step + 1) / 38, (760 - step) / 760),
    "exponential": lambda step: math.exp(-math.log(10) * step / 360_000),
    "cosine": lambda step: min((step + 0.5) / 76, math.cos(math.pi / 2 * (step + 0.5) / 760) ** 2),
    "step": lambda step: 1 if step < 700 else 0.1,
}


@pytest.mark.parametrize("decay", get_args(Decay))
@pytest.mark.parametrize(("steps_per_epoch", "epochs"), [(760, 1), (190, 4)])
def test_rates_follow_their_formula(decay, steps_per_epoch, epochs):
    schedule = Schedule(0.02, decay, steps_per_epoch, epochs)
    expected = [0.02 * FORMULAS[decay](step) for step in range(760)]
    assert [schedule.rate(step) for step in range(schedule.steps)] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("decay", get_args(Decay))
@pytest.mark.parametrize("steps", [1, 2, 25])
def test_even_the_shortest_run_learns_at_every_step(decay, steps):
    assert all(0 < Schedule(0.02, decay, steps).rate(step) <= 0.02 for step in range(steps))
