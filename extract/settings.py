"""The choices that decide what is extracted. Loads no torch, so a mistake is reported at once."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from regionfeat.data.errors import SettingError

VISUAL_GENOME_WEIGHTS = "unc-nlp/frcnn-vg-finetuned"
DETR_WEIGHTS = "facebook/detr-resnet-50"
IMAGENET_WEIGHTS = "timm/resnet50.a1_in1k"

ENGINES = ("tuned", "detectron2")
PRECISIONS = ("auto", "fp32")
FEATURE_DTYPES = ("float16", "float32")
SIZES = range(32, 2001)
GRID_SIDES = range(1, 65)
MOST_IN_FLIGHT = 8  # images that an extractor has taken and not yet given back
DEFAULT_REGIONS = "36-100"


class SelectionRule(NamedTuple):
    """Keep the regions at or over `threshold`, but no fewer than `fewest` and no more than `most`."""

    fewest: int
    most: int
    nms_iou: float | None
    threshold: float = 0.2


@dataclass(frozen=True)
class ExtractionSettings:
    """The arguments of `Extractor`, checked."""

    weights: str | os.PathLike[str] = VISUAL_GENOME_WEIGHTS
    regions: int | str = DEFAULT_REGIONS
    size: int | None = None
    engine: str = "tuned"
    precision: str = "auto"
    dtype: str = "float16"
    device: str | None = None
    grid: int | None = None
    given_boxes: bool = False
    fast: bool = False

    def __post_init__(self) -> None:
        self.region_limits()
        if self.grid is not None and self.grid not in GRID_SIDES:
            raise SettingError(f"grid is the cells along a side, from 1 to {GRID_SIDES[-1]}, not {self.grid!r}")
        if (self.regions != DEFAULT_REGIONS) + (self.grid is not None) + self.given_boxes > 1:
            raise SettingError("give only one of --regions, --grid and --boxes")
        if self.size is not None and self.size not in SIZES:
            raise SettingError(f"size is the short side in pixels, from {SIZES[0]} to {SIZES[-1]}, not {self.size!r}")
        for name, choices in (("engine", ENGINES), ("precision", PRECISIONS), ("dtype", FEATURE_DTYPES)):
            if getattr(self, name) not in choices:
                raise SettingError(f"{name} must be {' or '.join(choices)}, not {getattr(self, name)!r}")

    def region_limits(self) -> tuple[int, int]:
        """The fewest and the most regions."""
        if match := re.fullmatch(r"(\d{1,9})(?:[-\N{EN DASH}](\d{1,9}))?", str(self.regions).replace(" ", "")):
            fewest, most = int(match[1]), int(match[2] or match[1])
            if 1 <= fewest <= most:
                return fewest, most
        raise SettingError(f"regions must be a count such as 36 or a range such as 10-100, not {self.regions!r}")


def longest_side(size: int) -> int:
    """The cap that goes with a short side: 600 gives Caffe's 1000, and 800 gives DETR's 1333."""
    return round(size * 5 / 3)
