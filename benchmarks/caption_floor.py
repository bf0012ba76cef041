"""What one caption for every photo scores. A blind run's own depends on how well its one caption happens to fit."""

import argparse
from pathlib import Path

import numpy as np
import torch

from regionfeat.data.dataset.reader import Dataset
from regionfeat.train.captioning.prediction import generate_captions
from regionfeat.train.run import Run
from regionfeat.train.scoring.captions import captioner_inputs
from regionfeat.train.scoring.cider import CiderD

_KEPT = 20


def for_every_photo(captions: list[tuple[str, ...]], references: list[list[list[str]]]) -> np.ndarray:
    """Each caption's CIDEr-D."""
    scorer, images = CiderD(references), range(len(references))
    return np.array([100 * scorer.scores([list(caption)] * len(images), images).mean() for caption in captions])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a captioner, whose captions of the dev photos are the candidates")
    parser.add_argument("dev", type=Path, help="the dataset that chooses among them")
    parser.add_argument("test", type=Path)
    options = parser.parse_args()
    run = Run(options.run, torch.device("cpu"))
    (inputs, dev), (_, test) = (captioner_inputs(run, Dataset(path)) for path in (options.dev, options.test))
    candidates = sorted({tuple(caption.words) for caption in generate_captions([inputs], 3, 20, run.device)})
    best = [candidates[number] for number in np.argsort(-for_every_photo(candidates, dev))[:_KEPT]]
    scores = for_every_photo(best, test)
    print(f"The best {len(best)}: mean {scores.mean():.1f}, from {scores.min():.1f} to {scores.max():.1f}")


if __name__ == "__main__":
    main()
