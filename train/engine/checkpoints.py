"""Weights and optimiser state as safetensors files, which hold no code and are written whole."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.checksums import BLANK_CHECKSUM, write_with_checksum
from regionfeat.data.manifests.migrations import upgrade_checkpoint
from regionfeat.data.manifests.run_files import TRAIN_AGAIN, read_checkpoint, read_metrics, safetensors_header
from regionfeat.data.manifests.schemas import Metrics
from regionfeat.train.engine.optimizers import Optimizer

_OPTIMIZER, _RANDOM_STATE = "optimizer/", "random state"
_TYPE_NAMES = {
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
    **{torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2"},
    **{torch.bool: "BOOL", torch.bfloat16: "BF16", torch.complex64: "C64"},
}


class Position(msgspec.Struct):
    """How far training has got."""

    step: int = 0
    sums: dict[str, float] = {}  # of each weighted loss, since the last line of `history`
    history: list[Metrics] = []


def save_weights(path: Path, weights: Mapping[str, Tensor], notes: object) -> None:
    """A tensor at a time. The library's writer makes two copies of them all, which takes seconds and a gigabyte."""
    ordered = sorted(weights.items(), key=lambda item: (-item[1].element_size(), item[0]))  # so that each is aligned
    header: dict[str, object] = {
        "__metadata__": {"notes": json.dumps(msgspec.to_builtins(notes)), "checksum": BLANK_CHECKSUM}
    }
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    contents = (_bytes(tensor) for _, tensor in ordered)
    write_with_checksum(path, len(text).to_bytes(8, "little") + text, contents)


def _bytes(tensor: Tensor) -> memoryview:
    flat = tensor.detach().cpu().contiguous().flatten()
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data  # One value may have any stride.


def load_weights(path: Path, weights: Mapping[str, Tensor], checksum_required: bool = False) -> None:
    """Fill `weights`, which are a model's own tensors."""
    _fill(weights, _read(path, checksum_required)[0], path)


def save_training_state(path: Path, weights: Mapping[str, Tensor], optimizer: Optimizer, position: Position) -> None:
    tensors = {**weights, _RANDOM_STATE: torch.get_rng_state()}
    for number, state in optimizer.state.items():
        tensors |= {f"{_OPTIMIZER}{number}/{name}": value for name, value in state.items()}
    save_weights(path, tensors, position)


def load_training_state(path: Path, weights: Mapping[str, Tensor], optimizer: Optimizer) -> Position:
    tensors, fields = upgrade_checkpoint(*_read(path, checksum_required=False), list(weights))
    _fill(weights, tensors, path)
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith(_OPTIMIZER):
            _, number, name = key.split("/")
            state.setdefault(int(number), {})[name] = tensor
    for number_of_parameter, saved in state.items():
        optimizer.restore(number_of_parameter, saved)
    if _RANDOM_STATE in tensors:
        torch.set_rng_state(tensors[_RANDOM_STATE])
    position = msgspec.convert(fields, Position)
    if "history" not in fields:
        position.history = [line for line in read_metrics(path.parent) if line.step <= position.step]
    return position


def _read(path: Path, checksum_required: bool) -> tuple[dict[str, Tensor], dict[str, str]]:
    content = read_checkpoint(path, checksum_required)
    try:
        return load(content), safetensors_header(content)[0].get("__metadata__", {})
    except SafetensorError as error:
        raise DamagedError(path, f"is damaged ({error})", TRAIN_AGAIN) from error


def _fill(weights: Mapping[str, Tensor], tensors: Mapping[str, Tensor], path: Path) -> None:
    for name, weight in weights.items():
        if name not in tensors or tensors[name].shape != weight.shape:
            raise DamagedError(
                path, f"does not fit its network, at {name}", f"if its head's code has not changed, {TRAIN_AGAIN}"
            )
        weight.detach().copy_(tensors[name])
