"""What a head is given."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """B questions about I images. An image is there once, so that a head can project it once for all its questions.

    Masks are True where there is a real region or word, and each row has at least one.
    """

    regions: Tensor  # (I, K, D)
    region_mask: Tensor  # (I, K)
    words: Tensor  # (B, T), padded at the end
    word_mask: Tensor  # (B, T)
    lengths: Tensor  # (B,), always on the CPU
    image_of: Tensor  # (B,)
    seat: Tensor  # (B,), a question's number among those of its image
    seats: int  # S, the most questions of any one image

    def to(self, device: torch.device) -> "Batch":
        """Features travel in the store's type, and become float32 once there."""
        moved = {
            name: value.to(device, non_blocking=True)
            for name, value in vars(self).items()
            if isinstance(value, Tensor) and name != "lengths"
        }
        return dataclasses.replace(self, **{**moved, "regions": moved["regions"].float()})  # type: ignore[arg-type]

    def by_image(self, rows: Tensor) -> Tensor:
        """Rows of questions, (B, ...), set out as (I, S, ...) with zeros in the empty seats."""
        seated = rows.new_zeros(len(self.regions) * self.seats, *rows.shape[1:])
        return seated.index_copy(0, self._places, rows).unflatten(0, (-1, self.seats))

    def by_question(self, seated: Tensor) -> Tensor:
        """The inverse of `by_image`."""
        return seated.flatten(0, 1).index_select(0, self._places)

    def weighted_sum(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Each question's weights, (B, K), on its image's vectors, (I, K, D), without copying those: (B, D)."""
        return self.by_question(self.by_image(weights) @ vectors)

    @property
    def _places(self) -> Tensor:
        return self.image_of * self.seats + self.seat
