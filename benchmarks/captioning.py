"""Captioners at COCO's shape, beside their plain forms: training steps, and beam search."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import regionfeat
from benchmarks import plain_captioners as plain
from benchmarks import synthetic
from benchmarks.fairness import as_baseline, print_settings
from benchmarks.measuring import machine
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.words import TOKENISER
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import END, Batch
from regionfeat.train.captioning.objective import CaptioningObjective
from regionfeat.train.captioning.search import Decoder, beam_search
from regionfeat.train.engine.devices import repeatable, training_device
from regionfeat.train.engine.loop import Trainer
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.inputs.split import split_examples
from regionfeat.train.models import CAPTIONERS
from regionfeat.train.task import HeadTask, Step

BATCH_SIZE, BEAM, WORDS, VOCABULARY = 100, 5, 10, 10_000


def write_captions(path: Path, images: int) -> Path:
    """Five an image, of 10.5 Zipf-distributed words on average, with a tail of long ones."""
    random = np.random.default_rng(0)
    lengths = 8 + random.geometric(1 / 3.5, 5 * images) - 1
    captions = (" ".join(f"w{word}" for word in random.zipf(1.2, length) % (VOCABULARY - 3)) for length in lengths)
    path.write_text("image,caption\n" + "".join(f"{n // 5:012}.jpg,{text}\n" for n, text in enumerate(captions)))
    return path


def seconds_a_step(step: Any, batches: Any, steps: int) -> float:
    for rows, batch in itertools.islice(batches, 1):
        step(rows, batch)
    started = time.perf_counter()
    for rows, batch in itertools.islice(batches, steps):
        step(rows, batch)
    return (time.perf_counter() - started) / steps


def set_up(
    name: str, dataset: Path, steps: int, width: int | None, device: torch.device
) -> tuple[Trainer, CaptioningObjective, list[Rows]]:
    """Both sides get the same batches, with each image's five captions together."""
    changes = {"holdout": 0, "fewest_uses": 1, "batch_size": BATCH_SIZE, **({"width": width} if width else {})}
    settings = CAPTIONERS[name].defaults.overridden(changes)
    data = CaptioningObjective.read(split_examples([Dataset(dataset)], [], settings, TOKENISER, set()), settings, None)
    model = CAPTIONERS[name](settings, Sizes(VOCABULARY, 300, 2048, 0)).to(device).train()
    if hasattr(model, "predictor"):
        model.predictor.candidates.copy_(END + 1 + torch.arange(len(model.predictor.candidates)))
    trainer = HeadTask(dataset, model, data, settings, settings.recipe_for(566_435), device).trainer()
    return trainer, data, data.training.shuffled(BATCH_SIZE, np.random.default_rng(0))[: steps + 1]


def never_ending(model: Any) -> Any:
    """So that both searches take all their steps."""
    model.eval().word_bias.data[END] = -1e4
    return model


def plain_rates(name: str, dataset: Path, steps: int, width: int | None, device: torch.device) -> tuple[float, float]:
    """Captions a second in training, from batches that are already in memory, and images a second in search."""
    trainer, data, batches = set_up(name, dataset, steps, width, device)
    model, settings = trainer.task.model, trainer.task.settings
    optimizer = torch.optim.Adam(model.parameters(), 5e-4)

    def plain_step(_: Rows, batch: Batch) -> None:
        optimizer.zero_grad()
        plain.losses(name, model, batch).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()

    training = BATCH_SIZE / seconds_a_step(plain_step, iter(list(data.training.load(batches, device))), steps)
    model, started = never_ending(model), time.perf_counter()
    for _, alone in data.training.load([np.array([5 * image]) for image in range(20)], device):
        plain.beam_search(name, model, alone, 0, BEAM, WORDS)
    return training, 20 / (time.perf_counter() - started)


def our_rates(name: str, dataset: Path, steps: int, width: int | None, device: torch.device) -> tuple[float, float]:
    with repeatable(device):  # as `train` runs
        trainer, data, batches = set_up(name, dataset, steps, width, device)
        training = BATCH_SIZE / seconds_a_step(
            lambda rows, batch: trainer.step(Step(rows, batch, 1, len(rows))),
            data.training.load(batches, device),
            steps,
        )
    _, batch = next(data.training.load([np.arange(5 * 100)], device))
    model, started = never_ending(trainer.task.model), time.perf_counter()
    beam_search([Decoder(model, batch)], BEAM, WORDS)
    return training, len(batch.regions) / (time.perf_counter() - started)


def compare(name: str, *arguments: Any) -> str:
    (slow, single), (fast, batched) = as_baseline(plain_rates, name, *arguments), our_rates(name, *arguments)
    training = f"{slow:.0f} | {fast:.0f} | {fast / slow:.1f}x"
    return f"| `{name}` | {training} | {single:.1f} | {batched:.1f} | {batched / single:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=list(CAPTIONERS))
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--width", type=int)
    parser.add_argument("--device")
    options = parser.parse_args()
    print_settings()
    device, images = training_device(options.device), max(100, 20 * (options.steps + 1))
    with tempfile.TemporaryDirectory() as name:
        store, captions = (
            synthetic.write_store(Path(name, "store"), images),
            write_captions(Path(name, "c.csv"), images),
        )
        regionfeat.prepare_dataset(store, captions, Path(name, "dataset"), parser="none")
        print(f"{machine()}, {device}\n")
        print("| Head | Plain, captions a second | regionfeat | Speed | Plain, images a second | regionfeat | Speed |")
        for head in options.heads:
            print(compare(head, Path(name, "dataset"), options.steps, options.width, device), flush=True)


if __name__ == "__main__":
    main()
