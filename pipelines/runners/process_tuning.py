"""Process-wide settings that save time. They are for our own processes, so an import never makes them."""

import atexit
import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_KEPT_BYTES = 1 << 30
_HEAD_BYTES = 300 << 20  # about what the smallest of our heads needs to train

_tuned = threading.local()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def is_own_main_thread() -> bool:
    return hasattr(_tuned, "here")


def _spare_the_last_collection() -> None:
    """Ending would search all of torch's objects for garbage. But Triton prints a list of any that are left."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


def tune_own_process() -> None:
    _tuned.here = True
    atexit.register(_spare_the_last_collection)
    import pyarrow as pa

    # pyarrow's first array imports pandas, only to ask whether its argument came from there. It remembers a failure.
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def warming_heap(size: int) -> Iterator[None]:
    """Touch `size` bytes on another core during the block. From then on freed memory is kept, for the next tensors.

    In a virtual machine, page faults can cost as much as loading torch. It does nothing in a user's process.
    """
    libc = ctypes.CDLL(None)
    if not is_own_main_thread() or sys.platform != "linux" or not hasattr(libc, "mallopt"):
        yield
        return
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    libc.malloc.restype, libc.malloc.argtypes, libc.free.argtypes = (
        ctypes.c_void_p,
        [ctypes.c_size_t],
        [ctypes.c_void_p],
    )
    block = libc.malloc(size := min(size, _KEPT_BYTES))
    (toucher := threading.Thread(target=ctypes.memset, args=(block, 0, size if block else 0))).start()
    gc.disable()  # Importing torch makes a million objects, and none of them is garbage.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        toucher.join()
        libc.free(block)


def load_torch_for_heads() -> None:
    """Before a command that trains or scores. It does nothing else in a user's process."""
    if is_own_main_thread():
        # Batches have ever new shapes. A thousand remembered kernels would pin a gigabyte of the heap, to no gain.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
        os.environ.setdefault("LRU_CACHE_CAPACITY", "1")  # torch's own, of the same kernels
    with warming_heap(_HEAD_BYTES):
        import torch  # noqa: F401
