"""Rows of the calls that prepare, train and score."""

import json
import random
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.everything.bench import IMAGES, Bench, Row, python_seconds
from benchmarks.measuring import copy_seconds, time_command
from benchmarks.names import CAPTIONERS, HEADS

QUESTIONS, CAPTIONED = 300, 30


def answering(bench: Bench) -> Iterator[Row]:
    count, dataset = QUESTIONS * bench.scale, bench.folder / "questions"
    table = bench.aside("synthetic.write_questions", bench.folder / "q.jsonl", count // 5, count)
    ours, amount = time_command("prepare", bench.store, table, "--out", dataset), f"{count:,} questions"
    yield Row("prepare", amount, ours, "spaCy, loading included", bench.baseline("spacy_parser", dataset))
    ours = bench.python("dataset_reads", dataset)
    yield Row("open_dataset", amount, ours, "reading the dataset", bench.baseline("reading", dataset))
    yield from _heads(bench, HEADS, dataset, amount)
    yield from _beyond_one_run(bench, table, dataset, amount)


def _beyond_one_run(bench: Bench, table: Path, dataset: Path, amount: str) -> Iterator[Row]:
    shares = ["--shares", "train=0.8,val=0.2", "--split", "train", "--parser", "none"]
    ours = time_command("prepare", bench.store, table, "--out", bench.folder / "share", *shares)
    yield Row("prepare --shares --parser none", amount, ours, "Python's start", python_seconds(""))
    yield Row(
        "torch_dataset, an epoch",
        amount,
        bench.python("loading", dataset),
        "reading the store",
        bench.baseline("reading", bench.store),
    )
    run, once = bench.folder / "topdown", ["--epochs", 1, "--set", "holdout=0"]
    ours = bench.python("reading_batches", run, dataset)
    yield Row(
        "the trainer's batches, shuffled freely",
        amount,
        ours,
        "reading the store",
        bench.baseline("reading", bench.store),
    )
    plain = bench.baseline("plain_head", "topdown", run, dataset, True)
    for name, flags in (("--init", [run]), ("--workers", [2, "--head", "topdown"])):
        ours = time_command("train", dataset, name, *flags, "--out", bench.folder / f"with {name}", *once)
        yield Row(f"train topdown {name}", amount, ours, "plain form", plain)
    plain = bench.baseline("plain_head", "topdown", run, dataset, False)
    ours = time_command("evaluate", run, dataset, "--predictions", bench.folder / "predictions.csv")
    yield Row("evaluate --predictions", amount, ours, "plain form", plain)
    yield Row(
        "report, of two runs",
        amount,
        time_command("report", run, bench.folder / "with --init", dataset),
        "plain form",
        2 * plain,
    )


def captioning(bench: Bench) -> Iterator[Row]:
    images, dataset = CAPTIONED * bench.scale, bench.folder / "captions"
    table = bench.aside("synthetic.write_captions", bench.folder / "c.csv", images)
    time_command("prepare", bench.store, table, "--out", dataset, "--parser", "none")
    yield from _heads(bench, CAPTIONERS, dataset, f"{5 * images:,} captions", "--no-java")


def other_training(bench: Bench) -> Iterator[Row]:
    chance, run = random.Random(0), bench.folder / "relations"
    graphs = {str(number): _scene_graph(chance) for number in range(IMAGES * bench.scale)}
    (annotations := bench.folder / "graphs.json").write_text(json.dumps(graphs))
    ours = time_command("train-relations", annotations, "--out", run, "--epochs", 1, "--vectors", "none")
    torch_start = python_seconds("import gc; gc.disable(); import torch; gc.freeze()")
    yield Row("train-relations, an epoch", bench.stored, ours, "importing torch", torch_start)
    shutil.copytree(bench.store, related := bench.folder / "related")
    for name, relations in (("builtin", "builtin"), ("RUN", run)):
        ours = time_command("extract", "--out", related, "--relations", relations)
        yield Row(f"extract --relations {name}", bench.stored, ours, "importing torch", torch_start)

    rows = [f"{photo.name},{20 * n},{10 * n},{200 + 30 * n},300,thing {n}" for photo in bench.photos for n in range(4)]
    (table := bench.folder / "boxes.csv").write_text("\n".join(["image,x1,y1,x2,y2,label", *rows]))
    options = ["--out", bench.folder / "detector", "--preset", "small", "--steps", 3 * bench.scale, "--holdout", 0]
    (listing := bench.folder / "photos.txt").write_text("\n".join(str(photo.resolve()) for photo in bench.photos))
    if find_spec("detectron2"):
        ours = time_command("train-detector", listing, table, *options)
        yield Row("train-detector --preset small", f"{3 * bench.scale} steps", ours, "importing torch", torch_start)
    ours = time_command("download", "--weights", bench.weights, "--out", copy := bench.folder / "downloaded")
    yield Row("download, from a folder", "", ours, "copying the output", copy_seconds(copy))


def _heads(bench: Bench, heads: tuple[str, ...], dataset: Path, amount: str, *flags: str) -> Iterator[Row]:
    for head in heads:
        run = bench.folder / head
        ours = time_command("train", dataset, "--head", head, "--out", run, "--epochs", 1, "--set", "holdout=0")
        plain = bench.baseline("plain_head", head, run, dataset, True)
        yield Row(f"train {head}, an epoch", amount, ours, "plain form", plain)
        ours = time_command("evaluate", run, dataset, *flags)
        yield Row(
            f"evaluate {head}", amount, ours, "plain form", bench.baseline("plain_head", head, run, dataset, False)
        )


def _scene_graph(chance: random.Random) -> dict[str, Any]:
    """In GQA's layout: twelve objects, each with a relation."""
    objects = {
        str(number): {
            "name": f"thing{chance.randrange(100)}",
            **{key: chance.randrange(1, 240) for key in "xywh"},
            "relations": [{"name": f"link {chance.randrange(20)}", "object": str((number + 1) % 12)}],
        }
        for number in range(12)
    }
    return {"width": 480, "height": 480, "objects": objects}
