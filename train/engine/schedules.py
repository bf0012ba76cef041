"""How long and how fast to train, given how much data there is."""

import math
from typing import NamedTuple

from regionfeat.train.settings import Recipe, Settings

_SMALL_DATA = 30_000  # questions
_FEWEST_STEPS_PER_EPOCH = 25
_SMALLEST_BATCH = 32
_FEWEST_STEPS = 400
_WARM_UP_SHARE = 0.05
_STEPS_PER_TENTH = 360_000
_HOLDOUT_SHARE = 0.1
_MOST_HELD_OUT_IMAGES = 2000


class Schedule(NamedTuple):
    recipe: Recipe
    steps_per_epoch: int

    @classmethod
    def for_data(cls, settings: Settings, questions: int) -> "Schedule":
        """The published recipe would take too few steps on small data, which gets its own. Settings override either."""
        recipe = settings.recipes()[questions < _SMALL_DATA]
        fitting = max(questions // _FEWEST_STEPS_PER_EPOCH, _SMALLEST_BATCH)
        batch_size = settings.batch_size or min(recipe.batch_size, fitting)
        steps = math.ceil(questions / batch_size)
        recipe = recipe._replace(batch_size=batch_size, epochs=max(recipe.epochs, math.ceil(_FEWEST_STEPS / steps)))
        given = {name: value for name in Recipe._fields if (value := getattr(settings, name)) is not None}
        return cls(recipe._replace(**given), steps)

    @property
    def steps(self) -> int:
        return self.recipe.epochs * self.steps_per_epoch

    @property
    def first_judged_epoch(self) -> int:
        """Scores wander while a falling rate is still high, so only the second half counts against patience."""
        return self.recipe.epochs // 2 if self.recipe.decay == "linear" else 0

    def rate(self, step: int) -> float:
        share = {
            "constant": 1.0,
            "linear": min((step + 1) / (_WARM_UP_SHARE * self.steps), 1 - step / self.steps),
            "exponential": 0.1 ** (step / _STEPS_PER_TENTH),
        }
        return self.recipe.learning_rate * share[self.recipe.decay]


def holdout_count(settings: Settings, images: int) -> int:
    """How many images to hold out when there is no validation dataset."""
    if settings.holdout is None:
        return min(int(_HOLDOUT_SHARE * images), _MOST_HELD_OUT_IMAGES)
    return min(math.ceil(settings.holdout * images), images - 1)
