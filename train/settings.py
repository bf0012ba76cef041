"""A run's settings, and overriding them by name. Loads no torch."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from msgspec import Meta

from regionfeat.data.errors import SettingError
from regionfeat.data.io.files import read_text
from regionfeat.data.setting_types import CheckedSettings, Count, CountOrZero, Magnitude, Seed, Share, option
from regionfeat.train.engine.schedules import Decay

Width = Annotated[int, Meta(ge=1, le=8192)]
WordCount = Annotated[int, Meta(ge=1, le=2000)]
HeadChoice = str | type  # a head's name, FILE.py:CLASS, or the class itself
HeadChoices = HeadChoice | list[HeadChoice] | tuple[HeadChoice, ...] | None  # for runs of a user's own heads
Optimizer = Literal["adam", "adamax", "rmsprop"]

_SMALL_DATA = 30_000  # examples
_FEWEST_STEPS_PER_EPOCH = 25
_SMALLEST_BATCH = 32
_FEWEST_STEPS = 400


class Recipe(NamedTuple):
    optimizer: Optimizer
    batch_size: int
    epochs: int
    learning_rate: float
    decay: Decay


@dataclass(frozen=True)
class Settings(CheckedSettings):
    """What every head shares. A head subclasses it to add its widths and to state its recipes.

    A field left as None is worked out from the amount of data: see `recipe_for`.
    """

    recipe: ClassVar[Recipe] = Recipe("adam", batch_size=512, epochs=18, learning_rate=1e-3, decay="linear")
    small_data_recipe: ClassVar[Recipe] = Recipe("adam", batch_size=64, epochs=16, learning_rate=1e-3, decay="linear")
    task: ClassVar[str] = "answering"
    uses_graphs: ClassVar[bool] = False

    optimizer: Optimizer | None = None
    batch_size: Count | None = option(None, "[default: the head's recipe, or less on small data]")
    epochs: Count | None = option(None, "[default: the head's recipe]")
    learning_rate: Magnitude | None = None
    decay: Decay | None = None
    clip: Magnitude = 0.25  # the gradient's norm; 0 is no clipping
    holdout: Share | None = None
    patience: CountOrZero = 5  # epochs without a better score; 0 never stops early
    seed: Seed = option(0, "Decides the first weights, the order and the held-out images.")
    blind: bool = option(False, "Hide the image: the floor to judge a score against.")
    regions: Count | None = option(None, "Use each image's best so many.  [default: all]")
    most_words: WordCount = 14
    most_answers: Count = 3129
    together: Count | None = None  # the most questions of one image that are batched side by side
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @property
    def uses_regions(self) -> bool:
        return not self.blind

    @property
    def uses_labels(self) -> bool:
        """Whether batches are to hold the words of each image's detected objects and attributes."""
        return False

    @property
    def names_regions(self) -> bool:
        """Whether batches are to hold the words of each region's label."""
        return False

    def fitted_to(self, has_labels: bool) -> Self:
        """With whatever was left for the store to decide."""
        return self

    def recipes(self) -> tuple[Recipe, Recipe]:
        """For large data and for small."""
        return self.recipe, self.small_data_recipe

    def recipe_for(self, examples: int) -> Recipe:
        """The published recipe would take too few steps on small data, which gets its own. Settings override either."""
        for_large_data, for_small_data = self.recipes()
        recipe = for_small_data if examples < _SMALL_DATA else for_large_data
        batch_size = self.batch_size or min(
            recipe.batch_size, max(examples // _FEWEST_STEPS_PER_EPOCH, _SMALLEST_BATCH)
        )
        epochs = max(recipe.epochs, math.ceil(_FEWEST_STEPS / math.ceil(examples / batch_size)))
        given = {name: value for name in Recipe._fields if (value := getattr(self, name)) is not None}
        return recipe._replace(batch_size=batch_size, epochs=epochs)._replace(**given)


def read_config(path: Path) -> dict[str, object]:
    """A TOML file with a setting on each line."""
    try:
        return tomllib.loads(read_text(path))
    except ValueError as error:
        raise SettingError(f"{path} is not valid TOML: {error}") from error
    except RecursionError:
        raise SettingError(f"{path} is nested too deeply; it should have a setting on each line") from None
