"""What `benchmarks.everything` sets its timings beside. All give seconds."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import plain_captioners, seeded
from benchmarks.fairness import import_quickly
from benchmarks.measuring import seconds, warm_seconds
from benchmarks.plain_detector import PlainDetector
from benchmarks.plain_heads import PLAIN
from benchmarks.plain_training import epoch_seconds
from regionfeat.data.dataset.reader import Dataset
from regionfeat.extract.settings import DETR_WEIGHTS, IMAGENET_WEIGHTS
from regionfeat.graphs.defaults import PARSER
from regionfeat.train.run import Run

_CPU = torch.device("cpu")
_SAMPLE = 64  # questions or captions


def _files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()]


def reading(path: Path) -> float:
    return seconds(lambda: sum(len(file.read_bytes()) for file in _files(path)))


@cache
@torch.no_grad()
def plain_network(weights: Path, photo: Path) -> dict[str, float]:
    """For one photo, in parts."""
    plain = PlainDetector(weights / "pytorch_model.bin", seeded.LABELS, "cpu")
    pixels, boxes = torch.randn(1, 3, 600, 800), torch.tensor([[50.0, 50, 400, 300]] * 36)
    trunk, maps = warm_seconds(partial(plain.trunk, pixels)), plain.trunk(pixels)
    whole_map = partial(plain.stage, "roi_heads.res5", maps[..., ::2, ::2], 3, 1, 1)
    return {
        "regions": warm_seconds(partial(plain, photo)),
        "boxes": trunk + warm_seconds(partial(plain.res5, maps, boxes)),
        "grid": trunk + warm_seconds(whole_map),
    }


def plain_detector(weights: Path, photo: Path, part: str, count: int) -> float:
    return count * plain_network(weights, photo)[part]


@cache
@torch.no_grad()
def _library_model(name: str, photo: Path) -> float:
    if name == IMAGENET_WEIGHTS:
        import_quickly("timm")
        import timm

        return warm_seconds(partial(timm.create_model(name.removeprefix("timm/")).eval(), torch.randn(1, 3, 448, 597)))
    import_quickly("transformers.models.detr.modeling_detr")
    import transformers

    model = transformers.DetrForObjectDetection.from_pretrained(DETR_WEIGHTS).eval()
    size = {"shortest_edge": 600, "longest_edge": 1000}
    processor = transformers.AutoImageProcessor.from_pretrained(DETR_WEIGHTS, size=size)
    return warm_seconds(lambda: model(**processor(Image.open(photo), return_tensors="pt")))


def library_model(name: str, photo: Path, count: int) -> float:
    """DETR in `transformers`, or a ResNet in timm."""
    return count * _library_model(name, photo)


def spacy_parser(dataset: Path) -> float:
    import_quickly("spacy")
    import spacy

    texts = {" ".join(words) for words in Dataset(dataset).examples(["words"])["words"].to_pylist()}
    return seconds(lambda: list(spacy.load(PARSER, enable=["tok2vec", "parser"]).pipe(texts)))


def plain_head(name: str, run: Path, dataset: Path, training: bool) -> float:
    """A pass over the dataset in the head's plain form, scaled up from batches that are in memory."""
    if training:
        return epoch_seconds(run, dataset)
    opened = Run(run, _CPU)
    model, examples = opened.model.eval(), opened.examples(Dataset(dataset))
    rows = np.random.default_rng(0).permutation(len(examples))[: _SAMPLE if name in PLAIN else 1]
    _, batch = next(examples.load([rows], _CPU))
    if name in PLAIN:
        return warm_seconds(partial(torch.no_grad()(PLAIN[name]), model, batch)) * len(examples) / len(rows)
    search = partial(plain_captioners.beam_search, name, model, batch, 0, opened.settings.beam, model.most_words)
    return warm_seconds(search) * len(Dataset(dataset).images(["image"]))
