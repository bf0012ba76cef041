"""Sparing a worker its page faults, which in a virtual machine can cost as much as loading torch."""

import ctypes
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_KEPT_BYTES = 1 << 30


@contextmanager
def warming_heap(size: int) -> Iterator[None]:
    """Touch `size` bytes on another core during the block. From then on freed memory is kept, for the next tensors.

    That changes the whole process, so it is only for our own; and glibc allows it only in the main thread.
    """
    libc = ctypes.CDLL(None)
    if sys.platform != "linux" or not hasattr(libc, "mallopt"):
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
