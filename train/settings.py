"""A run's settings, and overriding them by name. Loads no torch."""

import dataclasses
import reprlib
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from regionfeat.data.errors import SettingError
from regionfeat.data.io.files import read_text

WIDEST, LONGEST = 8193, 2001  # just over the limits on a layer's width and on a sentence's words


def bounded(default: Any, least: float, below: float = 10**9) -> Any:
    """A field whose value must be at least `least`, and under `below`."""
    return dataclasses.field(default=default, metadata={"bounds": (least, below)})


Optimizer = Literal["adam", "adamax", "rmsprop"]
Decay = Literal["constant", "linear", "exponential"]


class Recipe(NamedTuple):
    optimizer: Optimizer
    batch_size: int
    epochs: int
    learning_rate: float
    decay: Decay


@dataclass(frozen=True)
class Settings:
    """What every head shares. A head subclasses it to add its widths and to state its recipes.

    A field left as None is worked out from the amount of data: see `schedule.py`.
    """

    recipe: ClassVar[Recipe] = Recipe("adam", batch_size=512, epochs=18, learning_rate=1e-3, decay="linear")
    small_data_recipe: ClassVar[Recipe] = Recipe("adam", batch_size=64, epochs=16, learning_rate=1e-3, decay="linear")
    task: ClassVar[str] = "answering"
    uses_graphs: ClassVar[bool] = False

    optimizer: Optimizer | None = None
    batch_size: int | None = bounded(None, 1)
    epochs: int | None = bounded(None, 1)
    learning_rate: float | None = bounded(None, 0, below=1e38)  # float32 holds no more
    decay: Decay | None = None
    clip: float = bounded(0.25, 0)  # the gradient's norm; 0 is no clipping
    holdout: float | None = bounded(None, 0, below=1)
    patience: int = bounded(5, 0)  # epochs without a better score; 0 never stops early
    seed: int = bounded(0, 0, below=2**63)
    blind: bool = False
    regions: int | None = bounded(None, 1)
    most_words: int = bounded(14, 1, LONGEST)
    most_answers: int = bounded(3129, 1)
    together: int | None = bounded(None, 1)  # the most questions of one image that are batched side by side
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @property
    def uses_regions(self) -> bool:
        return not self.blind

    @property
    def uses_labels(self) -> bool:
        """Whether batches are to hold the words of each image's detected objects and attributes."""
        return False

    def recipes(self) -> tuple[Recipe, Recipe]:
        """For large data and for small."""
        return self.recipe, self.small_data_recipe

    def overridden(self, overrides: Mapping[str, object]) -> Self:
        """A copy with values replaced. Text is read as the field's type."""
        fields = {field.name: field for field in dataclasses.fields(self)}
        hints = typing.get_type_hints(type(self))
        changes = {}
        for key, given in overrides.items():
            name = key.strip().replace("-", "_")
            if name not in fields:
                raise SettingError(f"there is no setting {key!r}. This head has: {', '.join(sorted(fields))}")
            value = changes[name] = _convert(name, given, hints[name])
            least, below = fields[name].metadata.get("bounds", (None, None))
            if value is not None and least is not None and not least <= value < below:
                raise SettingError(f"{name} must be at least {least} and under {below:,}, not {str(given)[:40]}")
        return dataclasses.replace(self, **changes)


def read_config(path: Path) -> dict[str, object]:
    """A TOML file with a setting on each line."""
    try:
        return tomllib.loads(read_text(path))
    except ValueError as error:
        raise SettingError(f"{path} is not valid TOML: {error}") from error
    except RecursionError:
        raise SettingError(f"{path} is nested too deeply; it should have a setting on each line") from None


def _convert(name: str, given: object, hint: Any) -> Any:
    text = str(given).strip().lower()
    if type(None) in typing.get_args(hint):  # always "X | None"
        return None if text in ("none", "auto") else _convert(name, given, typing.get_args(hint)[0])
    choices = {"true": True, "false": False} if hint is bool else {choice: choice for choice in typing.get_args(hint)}
    try:
        return choices[text] if choices else hint(text)
    except (KeyError, ValueError):
        expected = " or ".join(choices) or ("a whole number" if hint is int else "a number")
        raise SettingError(f"{name} must be {expected}, not {reprlib.repr(given)}") from None
