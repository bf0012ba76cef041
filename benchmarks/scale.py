"""The pipeline around a detector that costs nothing: planning, resuming, opening, throughput and memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import trivial
from benchmarks.measuring import machine, time_command

_PROGRAM = ("-c", "from benchmarks.trivial import run_command; run_command()")
_OPENING = "import regionfeat, sys; store = regionfeat.open_store(sys.argv[1]); store[next(iter(store))]"


def write_files(folder: Path, count: int) -> Path:
    for number in range(count):
        if number % 10_000 == 0:
            (inner := folder / f"{number // 10_000:03}").mkdir(parents=True)
        (inner / f"COCO_train2014_{number:012}.jpg").touch()
    return folder


def throughput(scratch: Path, weights: Path, count: int) -> None:
    images, out = write_files(scratch / f"images{count}", count), scratch / f"store{count}"
    run = time_command("extract", images, "--out", out, "--weights", weights, program=_PROGRAM)
    print(f"{count:,} images of 36 x 2048: {count / run.seconds:.0f} a second, {run.peak_megabytes:.0f} MB")


def planning(scratch: Path, weights: Path, count: int) -> None:
    images, out = write_files(scratch / "many", count), scratch / "many.store"
    command = ("extract", images, "--out", out, "--weights", weights)
    os.environ[trivial.WIDTH] = "1"
    run = time_command(*command, program=_PROGRAM, until=lambda: any(out.glob("shards/*.lmdb")))
    print(f"{count:,} files, up to the first shard: {run.seconds:.0f} s, {run.peak_megabytes:.0f} MB")
    run = time_command(*command, program=_PROGRAM)
    print(f"The rest: {run.seconds:.0f} s, {run.peak_megabytes:.0f} MB")
    run = time_command(*command, program=_PROGRAM)
    print(f"The same again, with nothing to do: {run.seconds:.0f} s, {run.peak_megabytes:.0f} MB")
    started = time.time()
    subprocess.run([sys.executable, "-c", _OPENING, out], check=True)
    print(f"A new process opens the store and reads a record in {time.time() - started:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="*", default=[2000, 20_000])
    parser.add_argument("--files", type=int, default=1_000_000)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        weights = trivial.write_weights(Path(name, "weights"))
        for count in options.images:
            throughput(Path(name), weights, count)
        if options.files:
            planning(Path(name), weights, options.files)


if __name__ == "__main__":
    main()
