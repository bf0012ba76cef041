"""Training steps at VQA v2's shape: each head from shards, beside its plain form fed from RAM."""

import argparse
import dataclasses
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import regionfeat
from benchmarks import synthetic
from benchmarks.fairness import as_baseline, print_settings
from benchmarks.measuring import machine
from benchmarks.plain_heads import PLAIN
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.words import TOKENISER
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.answering.objective import AnsweringObjective
from regionfeat.train.batch import Batch, Graphs
from regionfeat.train.engine.devices import repeatable, training_device
from regionfeat.train.heads import HEADS
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import split_examples
from regionfeat.train.task import HeadTask, Step

BATCH_SIZE = 512
FULL_SIZE = 443_757  # so that each head takes its published recipe


def rate(step: Callable[[Rows, Batch], object], batches: Iterator[tuple[Rows, Batch]], steps: int) -> float:
    """Questions a second, reading included, after two steps of warm-up."""
    for rows, batch in itertools.islice(batches, 2):
        step(rows, batch)
    started = time.perf_counter()
    for rows, batch in itertools.islice(batches, steps):
        step(rows, batch)
    return steps * BATCH_SIZE / (time.perf_counter() - started)


def from_ram(examples: Examples, count: int, words: int, device: torch.device) -> list[tuple[Rows, Batch]]:
    """Batches shuffled by question and padded to the word limit, all made in advance."""
    order = np.random.default_rng(0).permutation(len(examples))[: count * BATCH_SIZE]
    batches = []
    for rows, batch in examples.load(np.split(order, count), device):
        extra = words - batch.words.shape[1]
        padded = {name: functional.pad(getattr(batch, name), (0, extra)) for name in ("words", "word_mask")}
        if batch.question_graphs:
            paddings = [(0, 0, 0, extra), (0, 0), (0, extra), (0, 0)]
            padded["question_graphs"] = Graphs(*map(functional.pad, batch.question_graphs, paddings))
        batches.append((rows, dataclasses.replace(batch, **padded)))
    return batches


def new_task(name: str, dataset: Path, device: torch.device) -> HeadTask:
    settings = HEADS[name].defaults.overridden({"holdout": 0, "batch_size": BATCH_SIZE})
    data = AnsweringObjective.read(split_examples([Dataset(dataset)], [], settings, TOKENISER, set()), [], settings)
    model = HEADS[name](settings, Sizes(12_000, 300, 2048, len(data.vocabulary.answers))).to(device).train()
    return HeadTask(dataset.parent, model, data, settings, settings.recipe_for(FULL_SIZE), device)


def plain_rate(name: str, dataset: Path, steps: int, device: torch.device) -> float:
    task = new_task(name, dataset, device)
    model, settings, data = task.model, task.settings, task.objective
    optimizer = type(task.trainer().optimizer)(model.parameters(), task.recipe.learning_rate)

    def plain_step(rows: Rows, batch: Batch) -> float:
        loss = model.loss(PLAIN[name](model, batch), data.training.targets(rows, device))
        optimizer.zero_grad()
        loss.backward()
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()
        return loss.item()

    return rate(plain_step, iter(from_ram(data.training, steps + 2, settings.most_words, device)), steps)


def our_rate(name: str, dataset: Path, steps: int, device: torch.device) -> float:
    with repeatable(device):  # as `train` runs
        task = new_task(name, dataset, device)
        trainer = task.trainer()
        return rate(lambda *batch: trainer.step(Step(*batch)), task.batches(0, 0), 2 * steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=list(HEADS))
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--device")
    options = parser.parse_args()
    print_settings()
    device = training_device(options.device)

    with tempfile.TemporaryDirectory() as name:
        scratch, count = Path(name), (2 * options.steps + 4) * BATCH_SIZE
        images = round(count / synthetic.QUESTIONS_PER_IMAGE)
        store = synthetic.write_store(scratch / "store", images)
        questions = synthetic.write_questions(scratch / "questions.jsonl", images, count)
        graphs = any(HEADS[head].defaults.uses_graphs for head in options.heads)
        regionfeat.prepare_dataset(store, questions, scratch / "dataset", **({} if graphs else {"parser": "none"}))
        print(f"{machine()}, {device}\n\n| Head | Plain, questions a second | regionfeat | Speed |\n|---|---|---|---|")
        for head in options.heads:
            arguments = head, scratch / "dataset", options.steps, device
            plain, ours = as_baseline(plain_rate, *arguments), our_rate(*arguments)
            print(f"| `{head}` | {plain:,.0f} | {ours:,.0f} | {ours / plain:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
