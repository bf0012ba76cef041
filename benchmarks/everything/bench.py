"""What the groups of rows share."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.fairness import ALLOCATOR, BaselineProcess, call
from benchmarks.measuring import Measurement, time_command

IMAGES = 200


class Row(NamedTuple):
    name: str
    amount: str
    measured: Measurement
    baseline: str
    baseline_seconds: float


def python_seconds(code: str) -> float:
    return time_command(program=("-c", code), environment=ALLOCATOR).seconds


class Bench:
    """The inputs at one scale. Heavy imports stay in other processes, whose memory a command's would include."""

    def __init__(
        self,
        folder: Path,
        scale: int,
        weights: Path,
        photos: list[Path],
        pool: ProcessPoolExecutor,
        baselines: BaselineProcess,
    ) -> None:
        folder.mkdir()
        self.folder, self.scale, self.weights, self.photos, self.pool = folder, scale, weights, photos[:scale], pool
        self.baselines = baselines
        self.store = self.aside("synthetic.write_store", folder / "store", IMAGES * scale)
        self.stored = f"{IMAGES * scale:,} images"

    def aside(self, name: str, *arguments: object) -> Any:
        return self.pool.submit(call, name, *arguments).result()

    def baseline(self, name: str, *arguments: object) -> float:
        return self.baselines.run(call, f"everything.baselines.{name}", *arguments)

    def python(self, name: str, *arguments: object) -> Measurement:
        """One of `python_calls`."""
        return Measurement(self.aside(f"everything.python_calls.{name}", *arguments), 0)
