"""Lays a learning curve out."""

import math
from collections.abc import Mapping
from typing import NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 428, 12, 176  # within the template's 440 by 210
_TICKS = 5


class Mark(NamedTuple):
    epoch: int
    value: float
    x: float
    y: float


class Curve(NamedTuple):
    marks: list[Mark]
    epoch_ticks: list[Mark]
    value_ticks: list[tuple[str, float]]


def draw_curve(values: Mapping[int, float]) -> Curve:
    """`values` are by epoch, which count from 1."""
    least, most, last = min(values.values()), max(values.values()), max(values)
    step = _round_step(most - least or abs(most) or 1)
    low = math.floor(least / step)
    high = max(math.ceil(most / step), low + 1)

    def height(value: float) -> float:
        return _BOTTOM - (value / step - low) / (high - low) * (_BOTTOM - _TOP)

    marks = [
        Mark(epoch, value, _LEFT + (epoch - 0.5) / last * (_RIGHT - _LEFT), height(value))
        for epoch, value in values.items()
    ]
    every = max(round(_round_step(last / 2)), 1)
    ticks = [(f"{tick * step:g}", height(tick * step)) for tick in range(low, high + 1)]
    return Curve(marks, [mark for mark in marks if mark.epoch % every == 0], ticks)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power * _TICKS >= span)
