"""Which device a job runs on. Extraction and training share the rule, so it takes torch's answers as arguments."""

import glob
import os
import re

from regionfeat.data.errors import RegionfeatError, SettingError


def choose_device(requested: str | None, cuda_devices: int) -> str:
    """The requested device, or else a GPU if there is one. `cuda_devices` is how many torch can use."""
    if requested in (None, "auto"):
        if not cuda_devices and _has_nvidia_gpu():
            raise RegionfeatError(
                "this machine has an NVIDIA GPU, but torch cannot use it. "
                "Install a CUDA build of torch that suits the driver, or pass --device cpu"
            )
        return "cuda" if cuda_devices else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(requested))
    if not match:
        raise SettingError(f"device must be cpu, cuda or cuda:N, not {requested!r}")
    if match[0] != "cpu" and int(match[1] or 0) >= cuda_devices:
        raise RegionfeatError(f"there is no {requested}: torch can use {cuda_devices} GPUs here. Pass --device cpu")
    return match[0]


def _has_nvidia_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    # A cluster's scheduler leaves the device files of other jobs' GPUs in place, and denies access to them.
    return not hidden and any(os.access(path, os.R_OK | os.W_OK) for path in glob.glob("/dev/nvidia[0-9]*"))
