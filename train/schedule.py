"""How long and how fast to train, given how much data there is."""

import math
from typing import NamedTuple

from regionfeat.train.settings import Settings

_SMALLEST_BATCH = 32
_STEPS_PER_EPOCH = 100
_FEWEST_STEPS = 400
_WARM_UP_SHARE = 0.05
_HOLDOUT_SHARE = 0.1
_MOST_HELD_OUT_IMAGES = 2000


class Schedule(NamedTuple):
    batch_size: int
    steps_per_epoch: int
    epochs: int
    peak_rate: float

    @classmethod
    def for_data(cls, settings: Settings, questions: int) -> "Schedule":
        """The recipe's own on a large data set. A small one gets smaller batches, and a tiny one more epochs too."""
        fitting = 2 ** math.floor(math.log2(max(questions / _STEPS_PER_EPOCH, _SMALLEST_BATCH)))
        batch_size = settings.batch_size or min(settings.recipe_batch_size, fitting)
        steps = math.ceil(questions / batch_size)
        epochs = settings.epochs or max(settings.recipe_epochs, math.ceil(_FEWEST_STEPS / steps))
        return cls(batch_size, steps, epochs, settings.learning_rate)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        """A short climb, then a straight fall to zero."""
        return self.peak_rate * min((step + 1) / (_WARM_UP_SHARE * self.steps), 1 - step / self.steps)


def holdout_count(settings: Settings, images: int) -> int:
    """How many images to hold out when there is no validation dataset."""
    if settings.holdout is None:
        return min(int(_HOLDOUT_SHARE * images), _MOST_HELD_OUT_IMAGES)
    return min(math.ceil(settings.holdout * images), images - 1)
