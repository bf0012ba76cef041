"""Whole `regionfeat extract` runs, from a cold process to a sealed store, beside stock detectron2 in float32."""

import argparse
import tempfile
from pathlib import Path

import regionfeat
from benchmarks.agreement import agreement
from benchmarks.measuring import machine, time_command
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS

VARIANTS = {
    "detectron2": ["--engine", "detectron2"],
    "--precision fp32": ["--precision", "fp32"],
    "default": [],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--weights", default=VISUAL_GENOME_WEIGHTS)
    parser.add_argument("--regions", default="36-100")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, flags) in enumerate(VARIANTS.items()):
            out = Path(scratch, f"{number}.store")
            shared = ["--weights", options.weights, "--regions", options.regions, "--device", "cpu"]
            rows.append((name, time_command("extract", *options.images, "--out", out, *shared, *flags), out))

        baseline, reference = rows[0][1], regionfeat.open_store(rows[0][2])
        print(f"{len(reference)} images, --regions {options.regions}, {machine()}\n")
        print("| Run | Arithmetic | Seconds an image | Speed | Peak memory | Agreement with detectron2 |")
        print("|---|---|---|---|---|---|")
        for name, measured, out in rows:
            store = regionfeat.open_store(out)
            print(
                f"| {name} | {store.manifest['precision']} | {measured.seconds / len(store):.2f} "
                f"| {baseline.seconds / measured.seconds:.1f}x | {measured.peak_megabytes / 1000:.1f} GB "
                f"| {agreement(reference.values(), store.values())} |"
            )


if __name__ == "__main__":
    main()
