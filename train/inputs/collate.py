"""Regions as padded tensors, for a user's own model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.data.regions import Regions


class RegionBatch(NamedTuple):
    """B images, padded with zeros to the K regions of the one with most."""

    features: Tensor  # (B, K, D), float32
    boxes: Tensor  # (B, K, 4), in pixels
    mask: Tensor  # (B, K), True for a real region
    sizes: Tensor  # (B, 2), width and height


def collate(images: Sequence[Regions]) -> RegionBatch:
    """Pad records into one batch. It can be a DataLoader's `collate_fn`."""
    if not images:
        raise ValueError("there are no images to collate")
    features, mask = pad([image.features for image in images])
    boxes, _ = pad([image.boxes for image in images])
    return RegionBatch(features.float(), boxes, mask, torch.tensor([(image.width, image.height) for image in images]))


def pad(arrays: Sequence[NDArray[Any]]) -> tuple[Tensor, Tensor]:
    """Arrays of shape (N_i, D) as one tensor, (B, max N_i, D), and the mask of its real rows."""
    counts = np.array([len(array) for array in arrays])
    dtype = np.result_type(*{array.dtype for array in arrays})
    padded = np.zeros((len(arrays), counts.max(), arrays[0].shape[1]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded), torch.from_numpy(np.arange(padded.shape[1]) < counts[:, None])
