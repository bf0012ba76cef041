"""Checkpoints from before torch 1.6, as the published one may be. New torches read them only by running their code.

Such a file is five pickles, and then each storage's length and values. Nothing that it names is run here.
"""

from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import torch
from torch import Tensor

from regionfeat.data.exchange.pickles import PlainUnpickler

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_TYPES = {
    **{"Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16},
    **{"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8},
    **{"Byte": torch.uint8, "Bool": torch.bool},
}


def _view(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> Tensor:
    return storage.as_strided(shape, strides, offset)  # which checks its bounds


class _TensorUnpickler(PlainUnpickler):
    admitted: ClassVar[dict[str, Any]] = {
        **PlainUnpickler.admitted,
        **{f"torch.{name}Storage": lambda dtype=dtype: dtype for name, dtype in _TYPES.items()},
        "torch._utils._rebuild_tensor": _view,
        "torch._utils._rebuild_tensor_v2": _view,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    }

    def __init__(self, file: BinaryIO, most_bytes: int) -> None:
        super().__init__(file, encoding="latin-1")
        self.storages: dict[str, Tensor] = {}  # which are filled later
        self._room = most_bytes

    def persistent_load(self, saved: Any) -> Tensor:
        _, kind, key, _, length, part = saved
        if key not in self.storages:
            self._room -= length * kind().itemsize
            if self._room < 0:
                raise EOFError("its tensors are larger than the file")
            self.storages[key] = torch.empty(length, dtype=kind())
        if part is not None:
            raise ValueError("it holds a view of a storage, from before torch 0.4")
        return self.storages[key]


def load_legacy(path: Path) -> Any:
    with path.open("rb") as file:
        magic_number, _, system = (PlainUnpickler(file).load() for _ in range(3))
        if magic_number != _MAGIC_NUMBER or not system["little_endian"]:
            raise ValueError("it is not torch's")
        unpickler = _TensorUnpickler(file, path.stat().st_size)
        state, keys = unpickler.load(), PlainUnpickler(file).load()
        if sorted(keys) != sorted(unpickler.storages):
            raise ValueError("it lacks some of its tensors' values")
        for storage in map(unpickler.storages.__getitem__, keys):
            length = int.from_bytes(file.read(8), "little")
            if length != len(storage) or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
                raise EOFError("it is cut short")
    return state
