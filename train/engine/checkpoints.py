"""Weights and optimiser state as safetensors files, which hold no code and are written whole."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.checksums import BLANK_CHECKSUM, write_with_checksum
from regionfeat.data.manifests.folders import RUN
from regionfeat.data.manifests.run_files import read_checkpoint, safetensors_header

_OPTIMIZER = "optimizer/"


def save_checkpoint(
    path: Path, model: nn.Module, notes: dict[str, Any], optimizer: torch.optim.Optimizer | None = None
) -> None:
    tensors = dict(model.state_dict())
    if optimizer:
        for number, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{_OPTIMIZER}{number}/{name}": value for name, value in state.items()}
    # Copies, because cuDNN keeps a recurrent layer's weights as views of one buffer, which safetensors refuses.
    tensors = {name: tensor.to("cpu", copy=tensor.is_cuda).contiguous() for name, tensor in tensors.items()}
    write_with_checksum(path, save(tensors, {"notes": json.dumps(notes), "checksum": BLANK_CHECKSUM}))


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> dict[str, Any]:
    """Fill the model and optimiser, and return the notes saved with them."""
    weights: dict[str, Tensor] = {}
    state: dict[int, dict[str, Tensor]] = {}
    content = read_checkpoint(path, RUN.read_manifest(path.parent))
    try:
        for key, tensor in load(content).items():
            if key.startswith(_OPTIMIZER):
                _, number, name = key.split("/")
                state.setdefault(int(number), {})[name] = tensor
            else:
                weights[key] = tensor
        model.load_state_dict(weights)
    except (SafetensorError, RuntimeError) as error:
        raise DamagedError(path, f"is damaged ({str(error).splitlines()[0]})", "restore it, or train again") from error
    if optimizer:
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return json.loads(safetensors_header(content)[0]["__metadata__"]["notes"])
