"""The choices that decide what is extracted. Loads no torch, so a mistake is reported at once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from msgspec import Meta

from regionfeat.data.errors import SettingError
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.setting_types import CheckedSettings, option

VISUAL_GENOME_WEIGHTS = "unc-nlp/frcnn-vg-finetuned"
DETR_WEIGHTS = "facebook/detr-resnet-50"
IMAGENET_WEIGHTS = "timm/resnet50.a1_in1k"

Size = Annotated[int, Meta(ge=32, le=2000)]
MOST_IN_FLIGHT = 8  # images that an extractor has taken and not yet given back
DEFAULT_REGIONS = "36-100"
DEVICE_HELP = "cpu, cuda or cuda:N.  [default: a GPU if there is one]"


class SelectionRule(NamedTuple):
    """Keep the regions at or over `threshold`, but no fewer than `fewest` and no more than `most`."""

    fewest: int
    most: int
    nms_iou: float | None
    threshold: float = 0.2


@dataclass(frozen=True)
class ExtractionSettings(CheckedSettings):
    weights: str = option(
        VISUAL_GENOME_WEIGHTS,
        f"A checkpoint file or folder, {DETR_WEIGHTS} for the light detector, "
        f"or with --grid a timm ResNet such as {IMAGENET_WEIGHTS}.",
        "W",
    )
    regions: str = option(DEFAULT_REGIONS, "Regions per image.", "N|MIN-MAX")
    grid: Annotated[int, Meta(ge=1, le=64)] | None = option(None, "Use the cells of an N x N grid as the regions.", "N")
    size: Size | None = option(
        None, "The short side, in pixels, that the detector sees.  [default: 600, or the weights' own]"
    )
    engine: Literal["tuned", "detectron2"] = option("tuned", "detectron2 is the slow reference.")
    precision: Literal["auto", "fp32"] = option("auto", "auto is the fastest arithmetic that agrees with fp32.")
    fast: bool = option(False, "Faster still, with a few other regions and slightly rougher features.")
    dtype: Literal["float16", "float32"] = option("float16", "How features are stored.")
    device: str | None = option(None, DEVICE_HELP, "D")
    given_boxes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.region_limits()
        if [self.regions != DEFAULT_REGIONS, self.grid is not None, self.given_boxes].count(True) > 1:
            raise SettingError("give only one of --regions, --grid and --boxes")

    @classmethod
    def like(cls, fingerprint: Fingerprint, weights: str, dtype: str, given: Mapping[str, object]) -> Self:
        """Those that extracted such regions, but for what is `given`."""
        remembered = {"weights": weights, "size": fingerprint.size, "fast": fingerprint.fast, "dtype": dtype}
        if not (given.get("regions") or given.get("grid") or given.get("given_boxes")):
            if fingerprint.grid:
                remembered["grid"] = fingerprint.grid
            elif region_limits(fingerprint.regions or ""):
                remembered["regions"] = fingerprint.regions
        return cls().overridden(remembered | {name: value for name, value in given.items() if value is not None})

    def region_limits(self) -> tuple[int, int]:
        """The fewest and the most regions."""
        if (limits := region_limits(self.regions)) and 1 <= limits[0] <= limits[1]:
            return limits
        raise SettingError(f"regions must be a count such as 36 or a range such as 10-100, not {self.regions!r}")


def region_limits(regions: str) -> tuple[int, int] | None:
    """The fewest and the most, from a count or a range."""
    match = re.fullmatch(r"(\d{1,9})(?:[-\N{EN DASH}](\d{1,9}))?", regions.replace(" ", ""))
    return (int(match[1]), int(match[2] or match[1])) if match else None


def longest_side(size: int) -> int:
    """The cap that goes with a short side: 600 gives Caffe's 1000, and 800 gives DETR's 1333."""
    return round(size * 5 / 3)
