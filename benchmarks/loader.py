"""A plain DataLoader over `torch_dataset`, at 36 x 2048: questions a second, and each worker's memory. Linux only."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from torch.utils.data import DataLoader

import regionfeat
from benchmarks import synthetic
from benchmarks.measuring import machine

_WARMING_BATCHES = 10


def private_megabytes(pid: int) -> float:
    """What the process has written to and shares with no other, without the batches that it has in shared memory."""
    total, is_batch = 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        name, value, *_ = line.split()
        if not name.endswith(":"):
            is_batch = "/dev/shm/" in line
        elif name == "Private_Dirty:" and not is_batch:
            total += int(value)
    return total / 1e3


def processor_seconds(pids: list[int]) -> float:
    times = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in pids)
    return sum(int(ticks) for pair in times for ticks in pair) / os.sysconf("SC_CLK_TCK")


def measure(loader: DataLoader, batches: int) -> str:
    """A row of the table. Processor time says what a worker could do with a core to itself."""
    stream = iter(loader)
    for _ in range(_WARMING_BATCHES):
        next(stream)
    pids = [worker.pid for worker in multiprocessing.active_children()]
    early, used, started = max(map(private_megabytes, pids)), processor_seconds(pids), time.perf_counter()
    questions = sum(len(batch.features) for batch in itertools.islice(stream, batches))
    rate, worker_rate = questions / (time.perf_counter() - started), questions / (processor_seconds(pids) - used)
    memory = f"{early:.0f} MB, {max(map(private_megabytes, pids)):.0f} MB"
    return f"| {loader.num_workers} | {rate:,.0f} | {worker_rate:,.0f} | {memory} | {os.getloadavg()[0]:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--questions", type=int, default=450_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--batches", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--start", choices=["fork", "spawn"], default="fork")
    parser.add_argument("--parser", default="none", help="a spaCy model, for batches with dependency trees")
    options = parser.parse_args()
    if (options.batches + _WARMING_BATCHES) * options.batch_size > options.questions:
        parser.error("so many --batches need more --questions")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        store = synthetic.write_store(scratch / "store", options.images)
        questions = synthetic.write_questions(scratch / "questions.jsonl", options.images, options.questions)
        regionfeat.prepare_dataset(store, questions, scratch / "dataset", parser=options.parser)
        started = time.perf_counter()
        dataset = regionfeat.torch_dataset(scratch / "dataset")
        print(f"{machine()}\nOpened in {time.perf_counter() - started:.1f} s\n")
        print("| Workers | Questions/s | Per second of a worker's processor | Its memory, early and late | Load |")
        print("|---|---|---|---|---|")
        for workers in options.workers:
            loader = DataLoader(
                dataset,
                options.batch_size,
                shuffle=True,
                collate_fn=dataset.collate,
                num_workers=workers,
                multiprocessing_context=options.start,
            )
            print(measure(loader, options.batches), flush=True)


if __name__ == "__main__":
    main()
