"""A command is timed whole, from a cold process. A baseline is timed warm, with its imports and its model loaded."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import everything
from benchmarks.everything.bench import Bench, Row
from benchmarks.everything.learning import answering, captioning, other_training
from benchmarks.everything.photos import extraction, new_photos, sources
from benchmarks.everything.stores import buckets, exchange, start, stores
from benchmarks.fairness import BaselineProcess, call, print_settings
from benchmarks.measuring import machine

GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    group.__name__: group
    for group in (
        start,
        extraction,
        sources,
        stores,
        exchange,
        answering,
        captioning,
        new_photos,
        other_training,
        buckets,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=everything.__doc__)
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--photos", type=Path, help="a folder of ten or more JPEGs; by default, seeded pictures")
    parser.add_argument("--weights", type=Path, help="a folder with pytorch_model.bin; by default, seeded weights")
    options = parser.parse_args()
    print_settings()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The baselines run on the CPU; `benchmarks.gpu` is for a GPU.
    spawning = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, spawning) as pool,
        BaselineProcess() as baselines,
    ):
        baselines.run(call, "fairness.import_quickly", "benchmarks.everything.baselines")
        scratch = Path(name)
        weights = options.weights or pool.submit(call, "seeded.write_weights", scratch / "weights").result()
        pictures = ("seeded.write_pictures", scratch / "pictures", 10, ((640, 480),))
        photos = sorted(options.photos.glob("*.jpg")) if options.photos else pool.submit(call, *pictures).result()
        small, large = (Bench(scratch / str(scale), scale, weights, photos, pool, baselines) for scale in (1, 10))
        print(f"{machine()}\n\n| Call | Large input | Seconds | Peak MB, large | Beside | Its seconds |")
        print("|---" * 6 + "|")
        for group in options.groups:
            for few, many in zip(list(GROUPS[group](small)), GROUPS[group](large), strict=True):
                times = f"{few.measured.seconds:.2f}, {many.measured.seconds:.2f}"
                peak = f"{many.measured.peak_megabytes:.0f}" if many.measured.peak_megabytes else ""
                beside = f"{many.baseline} | {few.baseline_seconds:.2f}, {many.baseline_seconds:.2f}"
                print(f"| `{many.name}` | {many.amount} | {times} | {peak} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
