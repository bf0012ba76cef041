"""Running images side by side on one device, each from its own thread, and none padded to fit another."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

# While one image waits for the host, or runs a layer too small to fill a GPU, the others keep it busy.
IMAGES_AT_ONCE = {"cpu": 1, "cuda": 4}
_BYTES_A_STREAM = 3 << 30


class _TrueFloat32:
    """cuDNN's default, TF32, would move the proposals. The switches are the whole process's, so users are counted."""

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._switches = [backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul]
        self._lock, self._users = threading.Lock(), 0
        self._before: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._before = self._exchange(["ieee"] * len(self._switches))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._exchange(self._before)

    def _exchange(self, values: list[str]) -> list[str]:
        before = [switch.fp32_precision for switch in self._switches]
        for switch, value in zip(self._switches, values, strict=True):
            switch.fp32_precision = value
        return before


_true_float32 = _TrueFloat32()


class Streams:
    """On a GPU, threads that each own a CUDA stream. They last, since torch keeps its plans and memory by both."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.count = device, IMAGES_AT_ONCE[device.type]
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            self.count = max(1, min(self.count, memory // _BYTES_A_STREAM))
        self._threads = ThreadPoolExecutor(self.count, "stream", self._open) if self.count > 1 else None

    def run(self, work: Callable[[], Result]) -> Result:
        """Inference in a free stream, whatever precision the caller has set. On return, the device has done it."""
        return self._threads.submit(self._infer, work).result() if self._threads else self._infer(work)

    def _open(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(self.device))  # and with it this thread's device

    def _infer(self, work: Callable[[], Result]) -> Result:
        with _true_float32, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            result = work()
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        return result
