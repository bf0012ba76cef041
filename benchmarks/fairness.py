"""Every baseline gets the process-wide settings that our extraction worker gives itself. Our side is given none."""

import gc
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any, TypeVar
from unittest.mock import patch

Result = TypeVar("Result")

# glibc then keeps freed memory. In a virtual machine, page faults would otherwise double a plain network's time.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}

# oneDNN then emulates bfloat16, as slowly as the processors that only claim to have it.
SLOW_BFLOAT16 = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"}


def print_settings() -> None:
    """Comes first in a benchmark, since it also refuses a shell whose settings our side would inherit."""
    if inherited := [name for name in ALLOCATOR if name in os.environ]:
        raise SystemExit(f"unset {' and '.join(inherited)}: regionfeat is to be measured as it comes")
    allocator = " ".join(f"{name}={value}" for name, value in ALLOCATOR.items())
    print(f"Baselines run in their own process, with {allocator} and gc.freeze() after their imports.")
    print("regionfeat has only the settings that it makes itself.", flush=True)


def import_quickly(*modules: str) -> None:
    """With the garbage collector held off, as in our worker."""
    gc.disable()
    for module in modules:
        __import__(module)
    gc.freeze()
    gc.enable()


def call(name: str, *arguments: object) -> Any:
    """MODULE.FUNCTION of this package, by name, so that only the process which runs it imports it."""
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"benchmarks.{module}"), function)(*arguments)


class BaselineProcess(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, ALLOCATOR):  # glibc reads them as the process starts, which is at its first call.
            self.submit(int).result()

    def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        return self.submit(_after_imports, function, *arguments).result()


def as_baseline(function: Callable[..., Result], *arguments: object) -> Result:
    """One call, in a process that has given its memory back before our side runs."""
    with BaselineProcess() as process:
        return process.run(function, *arguments)


def _after_imports(function: Callable[..., Result], *arguments: object) -> Result:
    gc.collect()  # or an earlier call's garbage would be kept for good
    gc.freeze()
    return function(*arguments)
