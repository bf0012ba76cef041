"""The public Python calls that `benchmarks.everything` times. All give seconds."""

from pathlib import Path

import numpy as np

import regionfeat
from benchmarks.measuring import seconds, warm_seconds


def extractor_map(weights: Path, photos: list[Path]) -> float:
    extractor = regionfeat.Extractor(weights, regions=36)
    extractor(photos[0])
    return seconds(lambda: list(extractor.map(photos)))


def store_reads(path: Path) -> float:
    return seconds(lambda: sum(map(len, regionfeat.open_store(path).values())))


def collating(path: Path) -> float:
    store = regionfeat.open_store(path)
    batches = np.array_split(list(store), max(1, len(store) // 64))
    return warm_seconds(lambda: sum(len(regionfeat.collate([store[name] for name in names]).mask) for names in batches))


def dataset_reads(path: Path) -> float:
    return seconds(lambda: regionfeat.open_dataset(path).examples(["words", "heads", "hyperedges"]))
