"""Each head's training step beside its plain form, on seeded batches of VQA v2's shape. Needs torch alone."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.fairness import as_baseline
from benchmarks.plain_heads import PLAIN
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import Batch, Graphs
from regionfeat.train.engine.arithmetic import Arithmetic, choose_arithmetic
from regionfeat.train.engine.devices import repeatable
from regionfeat.train.heads import HEADS
from regionfeat.train.heads.base import Head
from regionfeat.train.heads.layers import with_torchs_dropout

_SIZES = Sizes(words=12_000, word_width=300, features=2048, answers=3129)
_REGIONS, _WORDS, _QUESTIONS_PER_IMAGE, _SCENE_NODES, _WALKS = 36, 14, 5, 60, 50


def _graphs(nodes: Tensor, real: Tensor) -> Graphs:
    """Chains, with hyperedges over random nodes. `real` is (G, N)."""
    graph, target = real[:, 1:].nonzero(as_tuple=True)
    weights = real[:, None] * (torch.rand(len(nodes), _WALKS, real.shape[1]) ** 8 + 1e-6)
    edges = torch.stack([graph, target, target + 1], dim=1)
    return Graphs(
        nodes, edges, weights / weights.sum(dim=2, keepdim=True), torch.ones(len(nodes), _WALKS, dtype=torch.bool)
    )


def seeded_batch(questions: int, per_image: int) -> Batch:
    torch.manual_seed(0)
    image_of = torch.arange(questions) // per_image
    images, lengths = int(image_of[-1]) + 1, (3 + torch.poisson(torch.full((questions,), 3.2))).long().clamp(max=_WORDS)
    word_mask = torch.arange(_WORDS) < lengths[:, None]
    words = torch.randint(3, _SIZES.words, word_mask.shape) * word_mask
    regions = torch.randn(images, _REGIONS, _SIZES.features).relu().half()
    scenes = torch.randint(3, _SIZES.words, (images, _SCENE_NODES, 1))
    graphs = _graphs(words[..., None], word_mask), _graphs(scenes, scenes[..., 0] > 0)
    return Batch(regions, torch.ones(images, _REGIONS, dtype=torch.bool), words, word_mask, lengths, image_of, *graphs)


def rate(head: Head, forward: Callable[[Batch], Tensor], batch: Batch, device: torch.device, steps: int) -> float:
    """Questions a second, with the copy to the device and the optimiser's step, after a warm-up."""
    optimizer = torch.optim.Adam(head.parameters(), 1e-5, fused=True)
    targets = torch.eye(len(batch.words), _SIZES.answers, device=device)
    seconds = []
    for _ in range(steps + 1):
        started = time.perf_counter()
        optimizer.zero_grad()
        (loss := head.loss(forward(batch.to(device)).float(), targets)).backward()
        optimizer.step()
        loss.item()  # waits for a GPU, as the training loop does
        seconds.append(time.perf_counter() - started)
    return steps * len(batch.words) / sum(seconds[1:])


def _ours(head: Head, arithmetic: Arithmetic, batch: Batch) -> Tensor:
    with arithmetic.autocast(batch.regions.device):
        return head(batch).logits


def _new_head(name: str, device: torch.device) -> Head:
    return HEADS[name](HEADS[name].defaults, _SIZES).to(device).train()


def _plain_rate(name: str, device: torch.device, batch_size: int, steps: int) -> float:
    """In float32. Its batches are shuffled freely, so each question brings its own image."""
    head = with_torchs_dropout(_new_head(name, device))
    return rate(head, partial(PLAIN[name], head), seeded_batch(batch_size, 1), device, steps)


def _our_rate(name: str, device: torch.device, batch_size: int, steps: int) -> float:
    with repeatable(device):  # as `train` runs
        head = _new_head(name, device)
        arithmetic = choose_arithmetic("auto", device, head)
        with arithmetic.products():
            return rate(
                head, partial(_ours, head, arithmetic), seeded_batch(batch_size, _QUESTIONS_PER_IMAGE), device, steps
            )


def print_rates(device: torch.device, batch_size: int, steps: int) -> None:
    print("| Head | Plain, questions a second | regionfeat | Speed |\n|---|---|---|---|")
    for name in HEADS:
        arguments = name, device, batch_size, steps
        plain, ours = as_baseline(_plain_rate, *arguments), _our_rate(*arguments)
        print(f"| `{name}` | {plain:,.0f} | {ours:,.0f} | {ours / plain:.1f}x |", flush=True)
