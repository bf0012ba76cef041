"""One image's boxes, as the user gave them. Loads no torch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regionfeat.data.errors import UnreadableImageError

MOST_BOXES = 10_000


class GivenBoxes(NamedTuple):
    boxes: ArrayLike  # (N, 4) as x1, y1, x2, y2
    size: tuple[int, int] | None = None  # the width and height of the image that they were drawn on, if known
    in_shares: bool = False  # of the image's width and height, rather than in pixels
    problem: str | None = None  # why they cannot be used

    def in_pixels(self, width: int, height: int) -> NDArray[np.float32]:
        boxes = np.asarray(self.boxes, dtype=np.float32)
        if self.in_shares:  # Rounded, so that 0.7 of 320 is 224.
            return (boxes * np.array([width, height] * 2)).round(3).astype(np.float32)
        return boxes

    def within(self, width: int, height: int) -> NDArray[np.float32]:
        """Clipped to an image of this size."""
        if self.problem:
            raise UnreadableImageError(self.problem)
        if self.size and tuple(self.size) != (width, height):
            raise UnreadableImageError(
                f"it is {width}x{height} when upright, but its boxes were drawn on {self.size[0]}x{self.size[1]}"
            )
        boxes = self.in_pixels(width, height)
        if boxes.ndim != 2 or boxes.shape[1] != 4 or not 0 < len(boxes) <= MOST_BOXES:
            raise UnreadableImageError(f"its boxes have shape {boxes.shape}, not (1 to {MOST_BOXES:,}, 4)")
        if not (np.isfinite(boxes).all() and (boxes[:, :2] <= boxes[:, 2:]).all()):
            raise UnreadableImageError("a box is not finite, or ends before it starts; give x1, y1, x2, y2")
        if not self.size:  # With a size that fits, a stray box is only the annotations' dirt.
            require_inside(boxes, width, height)
        return boxes.clip(0, np.array([width, height] * 2, np.float32))


def require_inside(boxes: NDArray[np.float32], width: int, height: int) -> None:
    """A box that misses the image altogether suggests that all were drawn on another size."""
    if len(stray := boxes[(boxes[:, :2] > (width, height)).any(axis=1) | (boxes[:, 2:] < 0).any(axis=1)]):
        raise UnreadableImageError(
            f"it is {width}x{height} when upright, and its box {stray[0].tolist()} lies outside; "
            "were the boxes drawn on another size?"
        )
