"""What every detector offers. Decoding, selection and records are shared."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from regionfeat.data.errors import SettingError, UnreadableImageError
from regionfeat.extract.settings import longest_side

_THINNEST = 16  # one cell of the feature map


class Candidates(NamedTuple):
    """The R regions that a detector proposes for one image, before selection. All float32."""

    boxes: Tensor  # (R, 4), in the original's pixels
    features: Tensor  # (R, D)
    object_probabilities: Tensor  # (R, objects), background left out
    attribute_probabilities: Tensor | None  # (R, attributes), "no attribute" left out


class Detector(ABC):
    """Takes one image at a time, since padding images into a batch changes the features near their borders."""

    feature_width: int

    @abstractmethod
    def __call__(self, image: Tensor) -> Candidates:
        """Propose regions for an RGB uint8 image, (height, width, 3), in the host's memory."""

    def describe(self, image: Tensor, boxes: Tensor) -> Candidates:
        """One row for each of the given boxes, which are in the original's pixels."""
        raise SettingError("boxes can be given only to the Visual Genome network, and not with a grid")


def resized_shape(height: int, width: int, size: int) -> tuple[int, int]:
    """The height and width at which the short side is `size`, unless that puts the long side over its cap."""
    scale = min(size / min(height, width), longest_side(size) / max(height, width))
    shape = int(height * scale + 0.5), int(width * scale + 0.5)
    if min(shape) < _THINNEST:
        raise UnreadableImageError(f"too thin: at {width}x{height}, one side resizes to under {_THINNEST} pixels")
    return shape
