"""Reads a checkpoint without running code from it, and refuses one that is not the expected network."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.pickles import load_plain
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights.legacy_format import load_legacy

Shapes = dict[str, tuple[int, ...]]


def biased(name: str, *shape: int) -> Shapes:
    """The two tensors of a layer with a bias, given its weight's shape."""
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def load_checkpoint(path: Path, shapes: Shapes, device: torch.device) -> dict[str, Tensor]:
    """Return exactly the tensors named in `shapes`, as float32."""
    state = _known_state(path)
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


def load_layer(path: Path, name: str) -> tuple[Tensor, Tensor]:
    """One layer's weight and bias, as float32. Where the format allows, the rest is mapped and never read."""
    state = _known_state(path)
    if not {f"{name}.weight", f"{name}.bias"} <= state.keys():
        raise RegionfeatError(f"{path} has no layer {name}. Use a checkpoint in the hub's layout")
    return state[f"{name}.weight"].detach().float(), state[f"{name}.bias"].detach().float()


def _known_state(path: Path) -> dict[str, Tensor]:
    state = {name: tensor for name, tensor in _read(path).items() if not name.endswith("num_batches_tracked")}
    if family := _foreign_family(state):
        raise RegionfeatError(
            f"{path} is {family}. Use {VISUAL_GENOME_WEIGHTS}, or UNC's faster_rcnn_from_caffe_attr.pkl"
        )
    return state


def _foreign_family(state: dict[str, Tensor]) -> str | None:
    """Relatives of the Visual Genome network. With their names adjusted they would load, and give wrong features."""

    def has(part: str) -> bool:
        return any(part in name for name in state)

    objectness = state.get("proposal_generator.rpn_head.objectness_logits.weight")
    deltas = state.get("proposal_generator.rpn_head.anchor_deltas.weight")
    if has("attribute_predictor."):
        return "a network trained in detectron2 (MILVLG's bua-d2, or grid-feats-vqa), which pools in another way"
    if has(".attr_linear1.") or (objectness is not None and deltas is not None and 2 * len(objectness) == len(deltas)):
        return "MILVLG's conversion, which puts the background first and decodes boxes as Caffe does"
    if has("res4b22_branch2a") or has("rpn_conv/3x3"):
        return "a dump of Caffe's layers, which put the background first"
    if objectness is not None and not has(".attr_score."):
        return "a Faster R-CNN with no attribute head, such as UNC's faster_rcnn_from_caffe.pkl"
    return None


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            state: Any = load_file(path)
        elif path.suffix == ".pkl":
            state = load_plain(path.read_bytes())
        elif zipfile.is_zipfile(path):
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        else:
            state = load_legacy(path)
    except Exception as error:  # Each container format fails with its own exception types.
        raise RegionfeatError(
            f"{path} cannot be read as plain tensors ({type(error).__name__}): it is incomplete, "
            "is not a checkpoint, or holds code. Download it again"
        ) from error
    if isinstance(state, dict) and isinstance(state.get("model"), dict):  # as detectron2 saves it
        state = state["model"]
    if not isinstance(state, dict) or not all(isinstance(value, Tensor | np.ndarray) for value in state.values()):
        raise RegionfeatError(f"{path} is not a mapping from names to tensors, as the hub's checkpoint is")
    return {str(name): value if isinstance(value, Tensor) else torch.tensor(value) for name, value in state.items()}
