"""Finds room for a label among others."""

from collections.abc import Sequence

import numpy as np

from regionfeat.pages.drawing.shapes import Rectangle

_GRID = 4


def nearest_room(wish: Rectangle, taken: Sequence[Rectangle], width: float, height: float, margin: float) -> Rectangle:
    """The free place nearest to `wish` on a sheet of this size. There is always more room below."""
    bottom = max([height, *(other.y + other.height for other in taken)])
    across = np.arange(2, max(width - wish.width - 2, 3), _GRID)
    down = np.arange(0, bottom + margin + 2 * _GRID, _GRID)
    costs = (across - wish.x) ** 2 + (down[:, None] - wish.y) ** 2
    for other in taken:
        left, right = across.searchsorted((other.x - wish.width - margin, other.x + other.width + margin))
        top, under = down.searchsorted((other.y - wish.height - margin, other.y + other.height + margin))
        costs[top:under, left:right] = np.inf
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return Rectangle(float(across[column]), float(down[row]), wish.width, wish.height)
