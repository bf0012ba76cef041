"""Running images side by side on one device, each from its own thread, and none padded to fit another."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

# While one image waits for the host, or runs a layer too small to fill a GPU, the others keep it busy.
IMAGES_AT_ONCE = {"cpu": 1, "cuda": 4}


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


class Lanes:
    """On a GPU, a lane is a stream. They are kept, since each has its own cache of memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.count = device, IMAGES_AT_ONCE[device.type]
        self._free: queue.LifoQueue[torch.cuda.Stream | None] = queue.LifoQueue()
        for _ in range(self.count):
            self._free.put(torch.cuda.Stream(device) if device.type == "cuda" else None)

    @contextmanager
    def take(self) -> Iterator[None]:
        """Inference in a free lane, whatever precision the caller has set. Its work is done when the block ends."""
        stream = self._free.get()
        try:
            lane = nullcontext() if stream is None else torch.cuda.stream(stream)
            with _true_float32, torch.inference_mode(), torch.autocast(self.device.type, enabled=False), lane:
                yield
        finally:
            self._free.put(stream)
            if stream is not None:
                stream.synchronize()
