"""The public Python calls that `benchmarks.everything` times, in seconds, and the inputs that need heavy imports."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import regionfeat
from benchmarks.archives import write_archive
from benchmarks.measuring import seconds, warm_seconds
from regionfeat.data.dataset.reader import Dataset
from regionfeat.extract.settings import DETR_WEIGHTS
from regionfeat.train.run import Run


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


def extractor_on(kind: str, photos: list[Path]) -> float:
    forms = {"path": Path, "bytes": Path.read_bytes, "array": lambda path: np.asarray(Image.open(path).convert("RGB"))}
    extractor, images = regionfeat.Extractor(DETR_WEIGHTS, size=256), list(map(forms[kind], photos))
    return warm_seconds(lambda: list(map(extractor, images)))


def in_a_pipeline(photos: list[Path], store: Path | None) -> float:
    import apache_beam as beam

    from regionfeat.pipelines.transforms import ExtractRegions, ExtractToStore

    def run() -> None:
        with beam.Pipeline("FnApiRunner", argv=[]) as pipeline:
            step = partial(ExtractToStore, store) if store else ExtractRegions
            _ = pipeline | beam.Create(list(map(str, photos))) | step(weights=DETR_WEIGHTS, size=256)

    return seconds(run)


def predicting(run: Path, photos: list[Path], method: str) -> float:
    predict, question = getattr(regionfeat.load_run(run), method), ["what is thing 1"] if method == "ask" else []
    predict(photos[0], *question)
    return seconds(lambda: [predict(photo, *question) for photo in photos])


def loading(path: Path) -> float:
    def epoch() -> int:
        dataset = regionfeat.torch_dataset(path)
        return sum(len(batch.words) for batch in DataLoader(dataset, 64, shuffle=True, collate_fn=dataset.collate))

    return warm_seconds(epoch)


def reading_batches(run: Path, dataset: Path) -> float:
    """The trainer's own data path at its hardest: shuffled freely, so nearly every question brings an image."""
    examples = Run(run, device := torch.device("cpu")).examples(Dataset(dataset))
    batches = np.array_split(np.random.default_rng(0).permutation(len(examples)), max(1, len(examples) // 128))
    return warm_seconds(lambda: sum(len(rows) for rows, _ in examples.load(batches, device)))


def archive_of(photos: list[Path], path: Path) -> Path:
    return write_archive(path, {photo.name: photo.read_bytes() for photo in photos})


def a_label(store: Path) -> str:
    return next(iter(regionfeat.open_store(store).values())).objects[0]
