"""Where training runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from regionfeat.data.errors import SettingError
from regionfeat.extract.hardware import choose_device, usable_gpus

_MOST_WORKERS = 256


def training_device(requested: str | None) -> torch.device:
    return torch.device(choose_device(requested, usable_gpus()))


def require_devices(device: torch.device, workers: int) -> None:
    if not 1 <= workers <= _MOST_WORKERS:
        raise SettingError(f"workers must be from 1 to {_MOST_WORKERS}, not {workers}")
    if device.type == "cuda" and workers > (usable_gpus() if device.index is None else 1):
        raise SettingError(f"{workers} workers need a GPU each, and {device} gives fewer; lower --workers")


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Within the block a seed decides everything. The caller's random state is restored after it."""
    before = torch.are_deterministic_algorithms_enabled()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if device.type != "cuda" or before:
            yield
            return
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)  # or sums over an index would race
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)
