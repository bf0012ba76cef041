"""How two boxes lie, as numbers that depend on neither the image's size nor its margins."""

import torch
from torch import Tensor

GEOMETRY_WIDTH = 37


def frame_of(boxes: Tensor) -> Tensor:
    """The box around all of an image's objects, (4,). It stands in for the image, whose size annotations may lack."""
    return torch.cat([boxes[:, :2].amin(dim=0), boxes[:, 2:].amax(dim=0)])


def pair_geometry(boxes: Tensor) -> Tensor:
    """From each pair's subject, object and frame, (P, 3, 4), to (P, GEOMETRY_WIDTH)."""
    corners = boxes.unflatten(2, (2, 2))  # (P, 3, low and high, x and y)
    lows, highs = corners.unbind(dim=2)
    sides = (highs - lows).clamp(min=1)  # (P, 3, 2)
    areas, centres = sides[:, :2, 0] * sides[:, :2, 1], corners.mean(dim=2)
    union_low = lows[:, :2].amin(dim=1)
    union_sides = (highs[:, :2].amax(dim=1) - union_low).clamp(min=1)
    extents = highs[:, :2].amin(dim=1) - lows[:, :2].amax(dim=1)  # (P, 2); a negative one is a gap
    shared = extents.clamp(min=0)
    overlap, least = shared[:, :1] * shared[:, 1:], sides[:, :2].amin(dim=1)
    # asinh keeps small offsets, which decide "on" from "above", and tames those of distant boxes.
    parts = [
        ((centres[:, :1] - centres[:, 1:2]) / sides[:, :2]).asinh(),
        (4 * (corners[:, 0] - corners[:, 1]) / least[:, None]).asinh(),
        (extents / least).asinh(),
        (sides[:, 0] / sides[:, 1]).log(),
        (sides[:, :2, 0] / sides[:, :2, 1]).log(),
        overlap / areas,
        overlap / (areas.sum(dim=1, keepdim=True) - overlap),
        (corners[:, :2] - union_low[:, None, None]) / union_sides[:, None, None],
        (corners[:, :2] - lows[:, 2, None, None]) / sides[:, 2, None, None],
        (sides[:, :2] / sides[:, 2:]).log(),
    ]
    return torch.cat([part.flatten(1) for part in parts], dim=1)


def mirrored(boxes: Tensor) -> Tensor:
    """Boxes (..., 4) flipped left to right. The axis is immaterial to `pair_geometry`."""
    return boxes[..., [2, 1, 0, 3]] * boxes.new_tensor([-1, 1, -1, 1])
