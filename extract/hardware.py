"""Which device and cores a job runs on. Extraction and training share the rules, so they load no torch."""

import fcntl
import glob
import itertools
import os
import re
import tempfile
from functools import cache
from pathlib import Path

from regionfeat.data.errors import RegionfeatError, SettingError


def choose_device(requested: str | None, cuda_devices: int) -> str:
    """The requested device, or else a GPU if there is one. `cuda_devices` is how many torch can use."""
    if requested in (None, "auto"):
        if not cuda_devices and nvidia_gpus():
            raise RegionfeatError(
                "this machine has an NVIDIA GPU, but torch cannot use it. "
                "Install a CUDA build of torch that suits the driver, or pass --device cpu"
            )
        return "cuda" if cuda_devices else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(requested))
    if not match:
        raise SettingError(f"device must be cpu, cuda or cuda:N, not {requested!r}")
    if match[0] != "cpu" and int(match[1] or 0) >= cuda_devices:
        raise RegionfeatError(f"there is no {requested}: torch can use {cuda_devices} GPUs here. Pass --device cpu")
    return match[0]


def nvidia_gpus() -> int:
    """How many this process may open, whether or not torch can use them."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    # A cluster's scheduler leaves the device files of other jobs' GPUs in place, and denies access to them.
    return 0 if hidden else sum(os.access(path, os.R_OK | os.W_OK) for path in glob.glob("/dev/nvidia[0-9]*"))


def requested_threads() -> int | None:
    text = os.environ.get("OMP_NUM_THREADS", "")
    return int(text) or None if text.isdecimal() else None


def share_of_cores(workers: int, confined_apart: bool = False) -> int:
    """Threads for one of so many workers on this machine. A cluster may have given each its own cores already."""
    everything = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else everything
    return max(1, min(allowed, (everything if confined_apart else allowed) // workers))


def usable_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@cache
def claim_worker_slot() -> int:
    """The lowest number that no other living worker of this user has on this machine, held until this one ends."""
    for number in itertools.count():
        lock = os.open(
            Path(tempfile.gettempdir(), f"regionfeat-{os.getuid()}-worker-{number}"), os.O_CREAT | os.O_NOFOLLOW, 0o600
        )
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            break
    return number
