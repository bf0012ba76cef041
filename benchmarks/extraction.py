"""Whole `regionfeat extract` runs, from a cold process to a sealed store, beside stock detectron2 in float32."""

import argparse
import contextlib
import dataclasses
import os
import re
import tempfile
from functools import partial
from pathlib import Path

import regionfeat
from benchmarks.agreement import agreement
from benchmarks.altered_jobs import time_failing_command, time_stock_command
from benchmarks.fairness import SLOW_BFLOAT16, print_settings
from benchmarks.measuring import machine, time_command
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS

_SLOW, _FAILED_CHECK = "slow bfloat16", "every check failing"
VARIANTS = [
    ("--regions 36", ""),
    ("--regions 36-100", ""),
    ("--regions 36 --precision fp32", ""),
    ("--regions 36-100 --precision fp32", ""),
    ("--regions 36 --fast", ""),
    ("--regions 36-100 --fast", ""),
    ("--regions 36", _SLOW),
    ("--regions 36-100", _SLOW),
    ("--regions 36", _FAILED_CHECK),
    ("--boxes 0.store", ""),
    ("--grid 7", ""),
]


def first_rows(regions: Regions, count: int) -> Regions:
    columns = ("features", "boxes", *OPTIONAL_COLUMNS)
    return dataclasses.replace(regions, **{name: getattr(regions, name)[:count] for name in columns})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--weights", default=VISUAL_GENOME_WEIGHTS)
    parser.add_argument("--only", default="", metavar="PATTERN", help="just the runs whose names match")
    options = parser.parse_args()
    print_settings()
    weights = os.path.abspath(options.weights) if os.path.exists(options.weights) else options.weights
    shared = ["extract", *(path.absolute() for path in options.images), "--weights", weights, "--device", "cpu"]

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        baseline = time_stock_command(*shared, "--out", "reference")
        reference = list(regionfeat.open_store("reference").values())
        print(f"{len(reference)} images, {machine()}\n")
        print("| Run | Arithmetic | Seconds an image | Speed | Peak memory | Agreement |\n" + "|---" * 6 + "|")
        each, peak = baseline.seconds / len(reference), baseline.peak_megabytes / 1000
        print(f"| detectron2 | fp32 | {each:.2f} | | {peak:.1f} GB | |")
        for number, (flags, case) in enumerate(VARIANTS):
            name = f"`{flags}`, {case}".removesuffix(", ")
            if not re.search(options.only, name) and not (number == 0 and "boxes" in options.only):
                continue
            timed = {_SLOW: partial(time_command, environment=SLOW_BFLOAT16), _FAILED_CHECK: time_failing_command}
            measured = timed.get(case, time_command)(*shared, "--out", f"{number}.store", *flags.split())
            store = regionfeat.open_store(f"{number}.store")
            # detectron2 does the same work for any count, and its best 36 are what it would give for 36.
            expected = [first_rows(regions, 100 if "36-100" in flags else 36) for regions in reference]
            if "--boxes" in flags:
                expected = list(regionfeat.open_store("0.store").values())
            print(
                f"| {name} | {store.manifest.precision} "
                f"| {measured.seconds / len(store):.2f} | {baseline.seconds / measured.seconds:.1f}x "
                f"| {measured.peak_megabytes / 1000:.1f} GB "
                f"| {'' if '--grid' in flags else agreement(expected, store.values())} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
