"""Arrays as base64 of their bare bytes, which say nothing of their type."""

import math
from typing import Any

import numpy as np
import pybase64
from numpy.typing import NDArray

Encoded = str | bytes | memoryview

_SAMPLE = 1 << 12  # bytes
_TAME = 1e-15, 1e15  # No network's outputs are often outside these.
_FEWEST_VALUES = 8


def encode(array: NDArray[Any], dtype: str) -> bytes:
    return pybase64.b64encode(np.ascontiguousarray(array, dtype).data)


def decode_shaped(text: Encoded, name: str, *shape: int) -> NDArray[Any]:
    """An array whose shape is known, so that its length gives its precision."""
    raw = _decoded(text, name)
    types = ("<i8", "<i4") if name.endswith("_ids") else ("<f4", "<f2", "<f8")
    for dtype in map(np.dtype, types):
        if len(raw) == dtype.itemsize * math.prod(shape):
            return np.frombuffer(raw, dtype).reshape(shape)
    raise _garbled(name)


def decode_matrix(text: Encoded, name: str, rows: int, known: str | None = None) -> NDArray[Any]:
    """Floats of an unknown width. 2,048 in float16 are as long as 1,024 in float32, so the values must tell."""
    raw = _decoded(text, name)
    dtype = np.dtype(known or _float_type(raw[:_SAMPLE]))
    if rows < 1 or len(raw) % (rows * dtype.itemsize):
        raise _garbled(name)
    if not known and dtype.itemsize == 4 and _wild_share(np.frombuffer(raw[:_SAMPLE], dtype)) > 0.25:
        raise ValueError(f"its {name} field makes no sense as float16, float32 or float64")
    return np.frombuffer(raw, dtype).reshape(rows, -1)


def _decoded(text: Encoded, name: str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        raise _garbled(name) from None


def _garbled(name: str) -> ValueError:
    return ValueError(f"its {name} field is cut short or garbled")


def _float_type(raw: bytes) -> str:
    if len(raw) % 8 == 0 and _is_float64(raw):
        return "<f8"
    return "<f2" if _is_float16(raw[: len(raw) // 4 * 4]) else "<f4"


def _is_float64(raw: bytes) -> bool:
    """Read as float32, every other value would be the end of a fraction: noise, or zero if it was once narrower."""
    lows, highs = np.frombuffer(raw, "<u4").reshape(-1, 2).T
    only_zeros = not lows.any() and np.count_nonzero(highs) >= _FEWEST_VALUES
    return (only_zeros or _wild_share(lows.view("<f4")) > 0.2) and _wild_share(np.frombuffer(raw, "<f8")) < 0.01


def _is_float16(raw: bytes) -> bool:
    """The two halves of a float32 are unlike: the high one has its magnitude, and the low one is noise."""
    halves = np.frombuffer(raw, "<u2").reshape(-1, 2).T
    lows, highs = ((half[half != 0] >> 10 & 31).astype(int) for half in halves)  # float16's exponents
    if not len(lows) or (lows == 31).any():  # which is NaN or infinity
        return False
    if not len(highs) or ((halves[1] == 0) & (halves[0] != 0)).mean() > 0.02:  # As float32, under 1e-40.
        return True
    # In a float32's high half these exponents move by one only when its value changes 256 times over.
    is_spread = np.ptp(highs) >= 2 or (len(highs) >= 4 * _FEWEST_VALUES and len(np.unique(halves[1])) > _FEWEST_VALUES)
    alike = (lows >= highs.min() - 3) & (lows <= highs.max() + 2)
    return bool(is_spread and alike.mean() >= 0.8) or (len(lows) > 1 and np.array_equal(*halves))


def _wild_share(values: NDArray[Any]) -> float:
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values[values != 0])
        return 1 - float(((sizes > _TAME[0]) & (sizes < _TAME[1])).mean()) if len(sizes) else 0
