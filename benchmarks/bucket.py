"""Training from a store in a bucket, beside the same store on disk. Needs `minio` on the PATH."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import regionfeat
from benchmarks import synthetic
from benchmarks.measuring import machine
from benchmarks.minio import Minio
from regionfeat.data.manifests.run_files import read_metrics


def epoch_seconds(dataset: Path, run: Path, epochs: int, width: int) -> list[float]:
    regionfeat.train_head(dataset, out=run, head="topdown-relu", settings={"epochs": epochs, "width": width})
    return [line.seconds or 0 for line in read_metrics(run)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--questions", type=int, default=4000)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--width", type=int, default=64, help="A small head, so that reading is much of an epoch.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, Minio(scratch := Path(name)) as server:
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            del os.environ[variable]
        os.environ.update(server.environment, XDG_CACHE_HOME=str(scratch / "cache"))
        local, remote = synthetic.write_store(scratch / "store", options.images), f"{server.new_bucket()}/store"
        regionfeat.merge_stores(local, remote)
        questions = synthetic.write_questions(scratch / "questions.jsonl", options.images, options.questions)
        times = {}
        for place, store in {"disk": str(local), "bucket": remote}.items():
            regionfeat.prepare_dataset(store, questions, dataset := scratch / f"{place}.dataset", parser="none")
            times[place] = epoch_seconds(dataset, scratch / f"{place}.run", options.epochs, options.width)

    print(f"{machine()}\n\n| Store | First epoch | Second | Median of the later ones |\n|---|---|---|---|")
    rows = {place: (first, later[0], median(later)) for place, (first, *later) in times.items()}
    for place, row in rows.items():
        print(f"| {place} | {' | '.join(f'{seconds:.2f} s' for seconds in row)} |")
    ratios = (ours / theirs for ours, theirs in zip(rows["bucket"], rows["disk"], strict=True))
    print(f"| ratio | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


if __name__ == "__main__":
    main()
