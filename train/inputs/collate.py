"""Regions as padded tensors, for a user's own model."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.multiprocessing import get_sharing_strategy
from torch.utils.data import get_worker_info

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
    boxes, mask = pad([image.boxes for image in images])
    sizes = torch.tensor([(image.width, image.height) for image in images])
    return RegionBatch(pad_features([image.features for image in images]), boxes, mask, sizes)


def pad(arrays: Sequence[NDArray[Any]]) -> tuple[Tensor, Tensor]:
    """Arrays of shape (N_i, ...) as one tensor, (B, max N_i, ...), and the mask of its real rows."""
    counts = np.array([len(array) for array in arrays])
    dtype = np.result_type(*{array.dtype for array in arrays})
    padded = np.zeros((len(arrays), counts.max(), *arrays[0].shape[1:]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded), torch.from_numpy(np.arange(padded.shape[1]) < counts[:, None])


def pad_features(arrays: Sequence[NDArray[np.floating[Any]]]) -> Tensor:
    """As `pad`, but in float32, and with the fewest copies: features are nearly all of a batch's bytes."""
    shape = len(arrays), max(map(len, arrays)), arrays[0].shape[1]
    # torch widens float16 faster than numpy does.
    sources = [torch.from_numpy(np.require(array, requirements=("C", "W"))) for array in arrays]
    if get_worker_info() and get_sharing_strategy() == "file_descriptor" and math.prod(shape):
        return _pad_in_shared_memory(sources, shape)
    padded = torch.empty(shape, dtype=torch.float32)
    for row, source in zip(padded, sources, strict=True):
        row[: len(source)] = source
        row[len(source) :] = 0
    return padded


def _pad_in_shared_memory(sources: list[Tensor], shape: tuple[int, int, int]) -> Tensor:
    """As `default_collate` does, so that a worker sends the batch without copying it. New shared memory is zeros."""
    row = torch.empty(shape[1:], dtype=torch.float32)  # (K, D)
    storage = torch.UntypedStorage._new_shared(len(sources) * row.nbytes)
    for place, source in enumerate(sources):
        # Through its file, since a fault for each page of the mapping takes longer than the copy.
        os.pwrite(storage._get_shared_fd(), row[: len(source)].copy_(source).numpy().data, place * row.nbytes)
    return row.new_empty(0).set_(storage).view(shape)
