"""Import, export and random reads of 36 x 2048 features, each beside the plain way of doing it."""

import argparse
import base64
import csv
import random
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import regionfeat
from benchmarks import synthetic
from benchmarks.fairness import as_baseline, print_settings
from benchmarks.measuring import machine, seconds, time_command

_PLAIN_IMAGES = 2000  # The plain forms hold everything in memory.
_FORMATS = ("parquet", "webdataset", "lxmert-tsv", "oscar-tsv", "hdf5", "npz", "mmf-lmdb", "scene-graphs")


def plain_tsv_loop(paths: list[Path]) -> None:
    """Decodes, and stores nothing."""
    csv.field_size_limit(1 << 30)
    for path in paths:
        with path.open(newline="") as file:
            for row in csv.reader(file, delimiter="\t"):
                for column, dtype in ((3, "i8"), (4, "f4"), (5, "i8"), (6, "f4"), (8, "f4"), (9, "f4")):
                    np.frombuffer(base64.b64decode(row[column]), dtype).reshape(int(row[7]), -1)


def plain_parquet_seconds(source: Path, path: Path) -> list[float]:
    """pyarrow's time for features and boxes that are already in memory: by default, and at its quickest."""
    store = regionfeat.open_store(source)
    records = [store[image_id] for image_id in list(store)[:_PLAIN_IMAGES]]
    columns = {}
    for name in ("features", "boxes"):
        array = np.stack([getattr(regions, name) for regions in records])
        columns[name] = pa.FixedSizeListArray.from_arrays(array.reshape(-1), array[0].size)
    quickest = {"use_dictionary": False, "compression": "none", "write_statistics": False, "row_group_size": 64}
    writes = (partial(pq.write_table, pa.table(columns), path, **options) for options in ({}, quickest))
    return [seconds(write) * len(store) / len(records) for write in writes]


def seconds_a_read(read: Callable[[str], object], order: list[str]) -> float:
    return min(seconds(lambda: all(read(image_id) is not None for image_id in order)) for _ in range(3)) / len(order)


def from_npz(folder: Path, image_id: str) -> object:
    with np.load(f"{folder}/{image_id}.npz") as file:
        return file["features"]


def random_reads(store: regionfeat.Store, folder: Path) -> str:
    image_ids = list(store)[:_PLAIN_IMAGES]
    folder.mkdir()
    for image_id in image_ids:
        np.savez(folder / image_id, features=store[image_id].features, boxes=store[image_id].boxes)
    order = random.Random(0).choices(image_ids, k=5000)
    plain = as_baseline(seconds_a_read, partial(from_npz, folder), order)
    ours = seconds_a_read(lambda image_id: store[image_id].features, order)
    return f"Random reads: {1e6 * ours:.0f} us, against {1e6 * plain:.0f} us from npz files: {plain / ours:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--formats", nargs="+", default=_FORMATS)
    options = parser.parse_args()
    print_settings()
    print(f"{machine()}\n{options.images:,} images, float16 in the store; whole commands")
    with tempfile.TemporaryDirectory() as name:
        path, out, back = (
            synthetic.write_store(Path(name, "store"), options.images),
            Path(name, "out"),
            Path(name, "in"),
        )
        for format in options.formats:
            times = {"export": time_command("export", path, "--format", format, "--out", out)}
            if format not in ("webdataset", "scene-graphs"):
                times["import"] = time_command("import", out, "--out", back)
                shutil.rmtree(back)
            print(format, *(f"| {what} {t.seconds:.1f} s, {t.peak_megabytes:.0f} MB" for what, t in times.items()))
            if format == "lxmert-tsv":
                plain = as_baseline(seconds, partial(plain_tsv_loop, sorted(out.glob("*.tsv"))))
                print(f"  csv and base64: {plain:.1f} s; import is {plain / times['import'].seconds:.1f}x as fast")
            shutil.rmtree(out)
        verified = time_command("verify", path)
        print(f"verify {verified.seconds:.1f} s, {verified.peak_megabytes:.0f} MB")
        usual, quickest = as_baseline(plain_parquet_seconds, path, Path(name, "plain"))
        print(f"pyarrow alone writes Parquet in {usual:.1f} s by default, and {quickest:.1f} s at its quickest")
        # Last, because a command's peak memory counts that of the process which starts it.
        print(random_reads(regionfeat.open_store(path), Path(name, "npz")))


if __name__ == "__main__":
    main()
