"""`regionfeat train` on 450,000 questions: the time to its first step, and its private memory. Linux only."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import regionfeat
from benchmarks import synthetic
from benchmarks.measuring import machine


def private_gigabytes(pid: int) -> float:
    """Shards are mapped files, which the system drops when it needs the room, so they do not count."""
    [line] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("RssAnon")]
    return int(line.split()[1]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--questions", type=int, default=450_000)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()

    print(f"{machine()}\n\n| Images | First step starts after | Peak private memory |\n|---|---|---|")
    for images in options.images:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            store = synthetic.write_store(scratch / "store", images)
            questions = synthetic.write_questions(scratch / "questions.jsonl", images, options.questions)
            regionfeat.prepare_dataset(store, questions, scratch / "dataset", parser="none")

            command = ["train", scratch / "dataset", "--head", "topdown-relu", "--out", scratch / "run"]
            started = time.perf_counter()
            with subprocess.Popen([sys.executable, "-m", "regionfeat", *command], stderr=subprocess.PIPE) as process:
                assert process.stderr is not None
                next(line for line in process.stderr if line.startswith(b"Training"))
                ready, peak = time.perf_counter(), 0.0
                while time.perf_counter() - ready < options.seconds:
                    peak = max(peak, private_gigabytes(process.pid))
                    time.sleep(0.05)
                process.kill()
            print(f"| {images:,} | {ready - started:.1f} s | {peak:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
