"""How long to train, and at what learning rate. Loads no torch."""

import math
from typing import Literal, NamedTuple

Decay = Literal["constant", "linear", "exponential", "cosine", "step"]

_LINEAR_WARM_UP, _COSINE_WARM_UP = 0.05, 0.1  # shares of all steps
_STEPS_PER_TENTH = 360_000
_STEP_DOWN_AT = 350 / 380  # as in Anderson et al. 2018


class Schedule(NamedTuple):
    learning_rate: float  # at its highest
    decay: Decay
    steps_per_epoch: int
    epochs: int = 1

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        """Steps count from 0."""
        return self.learning_rate * self._share(step)

    def _share(self, step: int) -> float:
        match self.decay:
            case "constant":
                return 1.0
            case "linear":
                return min((step + 1) / (_LINEAR_WARM_UP * self.steps), 1 - step / self.steps)
            case "exponential":
                return 0.1 ** (step / _STEPS_PER_TENTH)
            case "cosine":
                done = (step + 0.5) / self.steps
                return min(done / _COSINE_WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            case "step":
                return 1.0 if step / self.steps < _STEP_DOWN_AT else 0.1
