"""The two presets, and changing them by name. Loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from regionfeat.data.errors import SettingError
from regionfeat.data.setting_types import CheckedSettings, Count, CountOrZero, Magnitude, Share, option
from regionfeat.extract.settings import Size
from regionfeat.train.engine.schedules import Schedule

_SampleSize = Annotated[int, Meta(ge=2, le=10**9)]


@dataclass(frozen=True)
class DetectorSettings(CheckedSettings):
    """The defaults are the recipe of Anderson et al. (2018)."""

    depth: Literal[50, 101] = option(101, "The ResNet's.")
    size: Size = option(600, "The short side.")
    freeze: Literal["early", "resnet"] = option("early", "The stem and res2, or all the ResNet.")
    optimizer: Literal["sgd", "adam"] = option("sgd", "Each has its own schedule.")
    learning_rate: Magnitude = option(0.001, "At its highest.")
    steps: Count = option(380_000, "Updates of the weights.")
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] | None = option(
        None, "Images a step.  [default: one for each worker]"
    )
    objects: Count = option(1600, "The most classes.")
    attributes: CountOrZero = option(400, "The most attributes.")
    anchors: _SampleSize = option(64, "Sampled in an image.")
    proposals: Count = option(2000, "Kept in an image, to sample from.")
    regions: _SampleSize = option(64, "Sampled in an image.")
    scored_proposals: Annotated[int, Meta(ge=1, le=300)] = option(300, "Classified in an image, for mAP.")
    holdout: Share = option(0.05, "The share of images to score on.")
    precision: Literal["fp32", "bf16", "auto"] = option("fp32", "auto takes bf16 where it is faster.")
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = option(0, "Decides the held-out images too.")

    def schedule(self) -> Schedule:
        return Schedule(self.learning_rate, "step" if self.optimizer == "sgd" else "linear", self.steps)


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
    return PRESETS[preset].overridden(changes)
