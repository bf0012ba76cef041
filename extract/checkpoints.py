"""Reads a checkpoint without running code from it, and refuses one that is not the expected network."""

from pathlib import Path

import torch
from torch import Tensor

from regionfeat.data.errors import RegionfeatError

Shapes = dict[str, tuple[int, ...]]


def biased(name: str, *shape: int) -> Shapes:
    """The two tensors of a layer with a bias, given its weight's shape."""
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def load_checkpoint(path: Path, shapes: Shapes, device: torch.device) -> dict[str, Tensor]:
    """Return exactly the tensors named in `shapes`, as float32."""
    state = {name: tensor for name, tensor in _read(path).items() if not name.endswith("num_batches_tracked")}
    faults = [f"{name} is missing" for name in shapes if name not in state]
    for name, tensor in state.items():
        if name not in shapes:
            faults.append(f"{name} is not part of this network")
        elif tensor.shape != shapes[name]:
            faults.append(f"{name} has shape {tuple(tensor.shape)}, not {shapes[name]}")
        elif not tensor.sum(dtype=torch.float32).isfinite():
            faults.append(f"{name} holds NaN or infinity")
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise RegionfeatError(
            f"{path} does not fit the detector and its label files: {'; '.join(faults[:3])}{more}. "
            "Use a checkpoint in the hub's layout"
        )
    return {name: tensor.to(device, torch.float32) for name, tensor in state.items()}


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each container format fails with its own exception types.
        raise RegionfeatError(
            f"{path} cannot be read as plain tensors ({type(error).__name__}): it is incomplete, "
            "is not a checkpoint, or holds code. Download it again"
        ) from error
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise RegionfeatError(f"{path} is not a flat mapping from names to tensors, as the hub's checkpoint is")
    return state
