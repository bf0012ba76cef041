"""The CIDEr-D reward beside pycocoevalcap's on one self-critical step, with frequencies from a set of COCO's size."""

import argparse
import random
import statistics
import time
import timeit
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pycocoevalcap.cider.cider import Cider

from benchmarks.fairness import as_baseline, print_settings
from benchmarks.measuring import machine
from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.dataset.words import caption_tokens
from regionfeat.train.scoring.cider import CiderD

SAMPLES = 5


def spliced(captions: list[list[str]], others: list[list[str]], chance: random.Random) -> list[str]:
    """A new caption of natural length: the first half of a real one, and the second half of another."""
    first, second = chance.choice(captions), chance.choice(others)
    return first[: len(first) // 2] + second[len(second) // 2 :]


def milliseconds(call: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=15))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, nargs="+", help="a few thousand real captions")
    parser.add_argument("--images", type=int, default=113_287)
    options = parser.parse_args()
    print_settings()
    by_image = defaultdict(list)
    for caption in read_annotations(options.annotations).questions:
        by_image[caption.image].append(caption_tokens(caption.text))
    real, chance = list(by_image.values()), random.Random(0)
    everything = [caption for image in real for caption in image]
    made_up = (chance.choice(real) for _ in range(options.images - len(real)))
    references = real + [[spliced(image, everything, chance) for _ in range(5)] for image in made_up]

    started = time.perf_counter()
    reward = CiderD(references)
    seconds = time.perf_counter() - started
    tracemalloc.start()
    reward = CiderD(references)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"{machine()}\n{len(references):,} images: built in {seconds:.1f} s")
    print(f"{kept / 1e6:.0f} MB kept, {peak / 1e6:.0f} MB at the peak")

    for batch in (16, 50):
        images = [image for image in chance.sample(range(len(real)), batch) for _ in range(SAMPLES)]
        candidates = [spliced(real[image], real[image], chance) for image in images]
        truths = {row: [" ".join(caption) for caption in real[image]] for row, image in enumerate(images)}
        results = {row: [" ".join(candidate)] for row, candidate in enumerate(candidates)}
        ours = milliseconds(partial(reward.scores, candidates, images))
        theirs = as_baseline(milliseconds, partial(Cider().compute_score, truths, results))
        print(f"{batch} images x {SAMPLES}: {ours:.1f} ms; pycocoevalcap {theirs:.0f} ms; {theirs / ours:.0f}x")


if __name__ == "__main__":
    main()
