"""`find` and `select` as whole commands, on a synthetic store. `select` is set against a synced copy of its output."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import synthetic
from benchmarks.measuring import copy_seconds, machine, seconds, time_command
from regionfeat import Regions, open_store
from regionfeat.data.io.files import remove
from regionfeat.graphs.scene import geometric_scene_graph


def patterns(width: int) -> Iterator[Regions]:
    """A shard's worth, all different. Labels follow Zipf's law, so the commonest is in nearly every image."""
    for random in map(np.random.default_rng, range(1000)):
        objects, attributes = (((random.zipf(1.2, 36) - 1) % len(names)).astype(np.int32) for names in synthetic.LABELS)
        scores = np.sort(random.uniform(0.1, 1, 36).astype(np.float32))[::-1]
        labels = {"object_ids": objects, "attribute_ids": attributes, "attribute_scores": random.permutation(scores)}
        record = replace(synthetic.regions(random, width), scores=scores, object_scores=scores, **labels)
        yield replace(record, scene_graph=geometric_scene_graph(record, 0.2))


def time_find(store: Path) -> None:
    for label in ("thing0", "thing50", "trait0", "trait0 thing1", "thing0 left of thing1"):
        command = [sys.executable, "-m", "regionfeat", "find", str(store), label]
        taken = seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))  # noqa: B023
        print(f"find {label!r}: {taken:.2f} s")


def time_select(store: Path, what: str, *options: object) -> None:
    out = store.with_name("selected")
    os.sync()
    selecting = time_command("select", store, "--out", out, *options).seconds
    copying = copy_seconds(out)
    size = _bytes(out) / 1e9
    print(f"select {what}, {size:.1f} GB: {selecting:.1f} s, {selecting / copying:.2f} times a copy's {copying:.1f} s")
    remove(out)


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=64, help="2048 is the real one, at 150 GB for a million images")
    parser.add_argument("--store", type=Path, help="keep the store here, to use again")
    parser.add_argument("--select", nargs="*", default=["drop", "keep"], choices=["drop", "keep", "regions"])
    options = parser.parse_args()
    print(f"{machine()}, load {os.getloadavg()[0]:.1f}; {options.images:,} images of 36 x {options.width}")
    with tempfile.TemporaryDirectory() as scratch:
        store = options.store or Path(scratch, "store")
        if not store.exists():
            synthetic.write_store(store, options.images, options.width, list(patterns(options.width)))
        print(f"Label files: {_bytes(store / 'labels') / options.images:.0f} bytes an image")
        time_find(store)
        ids, listed = list(open_store(store)), Path(scratch, "ids.txt")
        if "drop" in options.select:
            listed.write_text("\n".join(ids[:: len(ids) // 10]))
            time_select(store, "without ten images", "--drop", listed)
        if "keep" in options.select:
            listed.write_text("\n".join(ids[::2]))
            time_select(store, "of every second image", "--keep", listed)
        if "regions" in options.select:
            time_select(store, "of the best 18 regions", "--regions", 18)


if __name__ == "__main__":
    main()
