"""Times a whole command in its own process."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def warm_seconds(function: Callable[[], object]) -> float:
    function()
    return seconds(function)


def copy_seconds(folder: Path) -> float:
    """To the same disk, until it is all there."""
    os.sync()
    elapsed = seconds(partial(shutil.copytree, folder, copy := folder.with_name("copy"))) + seconds(os.sync)
    shutil.rmtree(copy)
    os.sync()
    return elapsed


def time_command(
    *arguments: object,
    program: tuple[str, ...] = ("-m", "regionfeat"),
    until: Callable[[], bool] | None = None,
    environment: Mapping[str, str] = {},
) -> Measurement:
    """Run `regionfeat ARGUMENTS`, start-up included. The peak is that of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)], stdout=sys.stderr, env={**os.environ, **environment}
    )
    if until:
        while not until():
            time.sleep(0.1)
        os.kill(process.pid, signal.SIGTERM)
    _, status, usage = os.wait4(process.pid, 0)
    if status and not until:
        raise SystemExit(f"regionfeat {arguments[0]} failed")
    return Measurement(time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def machine() -> str:
    details = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in details)}
    processor = platform.processor()
    if "model name" in fields:
        processor = f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    return f"{processor}, {os.cpu_count()} cores, torch {version('torch')}"
