"""Pickles of plain data and numpy arrays, read without running anything that they name."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np


class _Dtype:
    """This and `_Array` stand in for numpy's classes, which would take raw pointers from a file."""

    def __init__(self, code: str, *_: object) -> None:
        self.value = np.dtype(code)
        if self.value.kind not in "biufSUO":
            raise pickle.UnpicklingError(f"it holds an array of {self.value}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Mapping(dict[Any, Any]):
    """For an OrderedDict. A state dict's has attributes, which are dropped."""

    def __setstate__(self, state: object) -> None:
        pass


class _Array:
    value: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.value.kind == "O":  # how numpy saves a dict
            self.value = data if shape else data[0]
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> Any:
    raw = data.encode("latin-1") if isinstance(data, str) else data  # Python 2's bytes
    return np.frombuffer(raw, dtype.value).reshape(shape, order=order)


_ADMITTED: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # bytes, in protocol 2
    "collections.OrderedDict": _Mapping,
}


class PlainUnpickler(pickle.Unpickler):
    """A subclass may admit more, by its full name."""

    admitted: ClassVar[Mapping[str, Callable[..., object]]] = _ADMITTED

    def find_class(self, module: str, name: str) -> Any:
        admitted = self.admitted.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if admitted is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}; only plain data and numpy arrays are read")
        # A new function each time, since a pickle can set attributes on whatever it is given.
        return lambda *arguments: admitted(*arguments)


def load_plain(data: bytes) -> Any:
    """Arrays are filled in where they are the whole pickle, or the values of dicts that are, two deep."""
    return _unwrapped(PlainUnpickler(io.BytesIO(data), encoding="latin-1").load(), depth=2)


def _unwrapped(value: Any, depth: int) -> Any:
    value = value.value if isinstance(value, _Array) else value
    if isinstance(value, dict) and depth:
        return {key: _unwrapped(item, depth - 1) for key, item in value.items()}
    return value


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """numpy 2 would name `numpy._core`, which the old environments of these formats' readers lack."""
        return (np.ndarray, ((0,),), value.__reduce__()[2]) if isinstance(value, np.ndarray) else NotImplemented


def dump_portably(value: object, protocol: int) -> bytes:
    _Pickler(file := io.BytesIO(), protocol).dump(value)
    return file.getvalue()
