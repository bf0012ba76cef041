"""Whole `regionfeat train` commands, an epoch at VQA v2's or COCO's shape, beside each head's plain form."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.fairness import SLOW_BFLOAT16, as_baseline, call, print_settings
from benchmarks.measuring import machine, time_command
from benchmarks.names import CAPTIONERS, HEADS
from regionfeat.data.manifests.folders import RUN
from regionfeat.data.manifests.run_files import read_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=[*HEADS, *CAPTIONERS])
    parser.add_argument("--examples", type=int, default=30_000)
    parser.add_argument("--precisions", nargs="+", default=["auto"], choices=["auto", "fp32", "bf16"])
    parser.add_argument("--slow-bfloat16", action="store_true", help="as on a processor that only claims to have it")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print_settings()
    os.environ.update(SLOW_BFLOAT16 if options.slow_bfloat16 else {})

    with tempfile.TemporaryDirectory() as name:
        questions, captions = as_baseline(call, "synthetic.write_datasets", Path(name), options.examples)
        print(f"{machine()}, {options.device}, {options.examples:,} examples\n")
        print("| Head | Arithmetic | Plain, seconds | Whole command | Speed | Its epoch alone | Peak memory |")
        print("|---" * 7 + "|")
        for head in options.heads:
            dataset, run = questions if head in HEADS else captions, Path(name, head)
            flags = ["--head", head, "--out", run, "--epochs", 1, "--set", "holdout=0", "--device", options.device]
            for precision in options.precisions:
                ours = time_command("train", dataset, *flags, "--set", f"precision={precision}", "--overwrite")
                plain = as_baseline(call, "plain_training.epoch_seconds", run, dataset, options.device)
                print(
                    f"| `{head}` | {RUN.read_manifest(run).precision} | {plain:.0f} | {ours.seconds:.1f} "
                    f"| {plain / ours.seconds:.1f}x | {plain / read_metrics(run)[0].seconds:.1f}x "
                    f"| {ours.peak_megabytes / 1000:.1f} GB |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
