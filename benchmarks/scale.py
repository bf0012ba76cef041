"""The pipeline around a detector that costs nothing: planning, resuming, opening, throughput and memory."""

import argparse
import io
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks import trivial
from benchmarks.measuring import machine, time_command
from benchmarks.minio import Minio, find_minio
from regionfeat.data.io.files import remove
from regionfeat.data.io.locations import location

_PROGRAM = ("-c", "from benchmarks.trivial import run_command; run_command()")
_OPENING = "import regionfeat, sys; store = regionfeat.open_store(sys.argv[1]); store[next(iter(store))]"


def write_files(folder: Path, count: int) -> Path:
    for number in range(count):
        if number % 10_000 == 0:
            (inner := folder / f"{number // 10_000:03}").mkdir(parents=True)
        (inner / f"COCO_train2014_{number:012}.jpg").touch()
    return folder


def write_tars(folder: Path, count: int) -> Path:
    """Shards of a thousand files, each as large as a photo of 256 pixels."""
    folder.mkdir(exist_ok=True)
    for start in range(0, count, 1000):
        with (folder / f"{start:09}.tar").open("wb") as file, tarfile.open(fileobj=file, mode="w") as tar:
            for number in range(start, min(start + 1000, count)):
                (member := tarfile.TarInfo(f"{number:09}.jpg")).size = 20_000
                tar.addfile(member, io.BytesIO(random.Random(number).randbytes(member.size)))
    return folder


def throughput(images: Path, out: Path, weights: Path, count: int, what: str) -> None:
    run = time_command("extract", images, "--out", out, "--weights", weights, program=_PROGRAM)
    print(f"{count:,} images of 36 x 2048, {what}: {count / run.seconds:.0f} a second, {run.peak_megabytes:.0f} MB")
    remove(out)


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
            files, out = write_files(Path(name, f"files{count}"), count), Path(name, "store")
            throughput(files, out, weights, count, "local files")
            throughput(write_tars(Path(name, f"tars{count}"), count), out, weights, count, "local tars")
            if find_minio():
                with Minio(Path(name)) as server, mock.patch.dict(os.environ, server.environment):
                    tars = write_tars((bucket := location(server.new_bucket())) / "tars", count)
                    throughput(tars, bucket / "store", weights, count, "from and into MinIO")
        if options.files:
            planning(Path(name), weights, options.files)


if __name__ == "__main__":
    main()
