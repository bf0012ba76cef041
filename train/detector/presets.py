"""The two presets, and changing them by name. Loads no torch."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from regionfeat.data.errors import SettingError
from regionfeat.extract.settings import SIZES

CHOICES: dict[str, tuple[Any, ...]] = {
    "depth": (50, 101),
    "freeze": ("early", "resnet"),
    "optimizer": ("sgd", "adam"),
    "precision": ("fp32", "bf16", "auto"),
}
_HUGE = 10**9
# At least the first, and under the second.
_BOUNDS = {
    "size": (SIZES.start, SIZES.stop),
    "steps": (1, _HUGE),
    "batch_size": (1, 10_001),
    "learning_rate": (0, _HUGE),
    "objects": (1, _HUGE),
    "attributes": (0, _HUGE),
    "anchors": (2, _HUGE),
    "proposals": (1, _HUGE),
    "regions": (2, _HUGE),
    "scored_proposals": (1, 301),
    "holdout": (0, 1),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class DetectorSettings:
    """The defaults are the recipe of Anderson et al. (2018)."""

    depth: int = 101
    size: int = 600
    freeze: str = "early"  # the stem and res2; or the whole ResNet, res5 included
    optimizer: str = "sgd"
    learning_rate: float = 0.001
    steps: int = 380_000
    batch_size: int | None = None  # images a step; None is one for each worker
    objects: int = 1600  # the most classes in a vocabulary built by frequency
    attributes: int = 400
    anchors: int = 64  # sampled in each image, for the RPN's losses
    proposals: int = 2000  # kept in each image, to sample regions from
    regions: int = 64  # sampled in each image, for the heads' losses
    scored_proposals: int = 300  # the best so many of each image are classified for mAP
    holdout: float = 0.05
    precision: str = "fp32"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise SettingError(f"{name} must be {' or '.join(map(str, choices))}, not {value!r}")
        for name, (least, below) in _BOUNDS.items():
            if (value := getattr(self, name)) is None and name == "batch_size":
                continue
            kind = "a number" if name in ("learning_rate", "holdout") else "a whole number"
            if not isinstance(value, int | float if kind == "a number" else int) or not least <= value < below:
                raise SettingError(f"{name} must be {kind}, at least {least} and under {below}, not {value!r}")

    def rate_at(self, step: int) -> float:
        """SGD's falls tenfold at 350 steps in 380, as in the paper. Adam's rises briefly, then falls to nothing."""
        done = step / self.steps
        if self.optimizer == "sgd":
            return self.learning_rate * (1 if done < 350 / 380 else 0.1)
        return self.learning_rate * min((step + 1) / (0.05 * self.steps), 1 - done)


PRESETS = {
    "paper": DetectorSettings(),
    "small": DetectorSettings(
        depth=50,
        size=320,
        freeze="resnet",
        optimizer="adam",
        learning_rate=0.0003,
        steps=1000,
        objects=100,
        attributes=50,
        anchors=256,
        proposals=300,
        regions=32,
        scored_proposals=100,
        holdout=0.15,
        precision="auto",
    ),
}


def choose_settings(preset: str, changes: Mapping[str, Any]) -> DetectorSettings:
    if preset not in PRESETS:
        raise SettingError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
    names = [field.name for field in dataclasses.fields(DetectorSettings)]
    if unknown := [name for name in changes if name not in names]:
        raise SettingError(f"there is no setting {unknown[0]!r}. A detector has: {', '.join(sorted(names))}")
    return dataclasses.replace(PRESETS[preset], **changes)
