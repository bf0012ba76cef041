"""Whole `export` and `import` commands on 36 x 2048 features, beside a synced copy of the larger side."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.fairness import as_baseline, call, print_settings
from benchmarks.measuring import copy_seconds, machine, time_command
from benchmarks.names import FORMATS, NOT_IMPORTED


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    options = parser.parse_args()
    print_settings()
    print(f"{machine()}\n{options.images:,} images, float16 in the store\n")
    print("| Format | Larger side | Its copy | Export | Import | Peak memory |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        store, out, back = Path(name, "store"), Path(name, "out"), Path(name, "back")
        as_baseline(call, "synthetic.write_store", store, options.images)
        for format in options.formats:
            os.sync()
            runs = [time_command("export", store, "--format", format, "--out", out)]
            copying = copy_seconds(larger := max(store, out, key=size))
            if format not in NOT_IMPORTED:
                runs.append(time_command("import", out, "--out", back))
                shutil.rmtree(back)
            cells = [f"{run.seconds:.1f} s, {run.seconds / copying:.1f}x" for run in runs] + [""] * (2 - len(runs))
            peak = max(run.peak_megabytes for run in runs)
            row = [f"`{format}`", f"{size(larger) / 1e9:.1f} GB", f"{copying:.1f} s", *cells, f"{peak:.0f} MB"]
            print("|", " | ".join(row), "|", flush=True)
            shutil.rmtree(out)


if __name__ == "__main__":
    main()
