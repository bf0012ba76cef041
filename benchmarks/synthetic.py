"""A store and questions with VQA v2's shape, and no meaning."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import regionfeat
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.regions import Labels, Regions
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.scene import geometric_scene_graph

LABELS = Labels(tuple(f"thing{n}" for n in range(1600)), tuple(f"trait{n}" for n in range(400)))
QUESTIONS_PER_IMAGE = 5.4
ANSWERS = 3129
CAPTION_WORDS = 10_000

_PATTERNS = 50


def write_store(path: Path, images: int, width: int = 2048, patterns: Sequence[Regions] = ()) -> Path:
    """36 regions an image, from a few `patterns` so that writing is quick."""
    path.mkdir(parents=True)
    manifest = StoreManifest(
        complete=False,
        fingerprint=Fingerprint(detector="synthetic"),
        weights="none",
        precision="fp32",
        dtype="float16",
        feature_width=width,
        labels=LabelNames(*LABELS),
    )
    STORE.write_manifest(path, manifest)
    fold_journal(path)
    patterns = patterns or [regions(np.random.default_rng(seed), width) for seed in range(_PATTERNS)]
    for start in range(0, images, 1000):
        with StoreWriter(path) as writer:
            for number in range(start, min(start + 1000, images)):
                record = patterns[number % len(patterns)]
                record.features[0, :2] = divmod(number, 1000)  # or they would count as copies of one photo
                writer.add(Entry(f"{number:012}.jpg", "", 0, 0), record)
    fold_journal(path)
    STORE.write_manifest(path, replace(manifest, complete=True))
    return path


def regions(random: np.random.Generator, width: int) -> Regions:
    features = random.normal(size=(36, width)).clip(0).astype(np.float16)
    boxes = np.sort(random.random((36, 2, 2), np.float32) * 480, axis=1).reshape(36, 4)
    scores = np.linspace(0.9, 0.2, 36, dtype=np.float32)
    objects, attributes = (random.integers(len(names), size=36, dtype=np.int32) for names in LABELS)
    record = Regions("", 480, 480, features, boxes, scores, objects, scores, attributes, scores / 2, LABELS)
    return Regions(**{**vars(record), "scene_graph": geometric_scene_graph(record, 0.2)})


def write_questions(path: Path, images: int, count: int, texts: list[str] | None = None) -> Path:
    """A JSON Lines table. Without `texts`, questions are 6.2 Zipf-distributed words on average."""
    random = np.random.default_rng(0)
    lengths = 3 + random.poisson(3.2, count)
    words = np.split(random.zipf(1.2, lengths.sum()) % 12_000, lengths.cumsum()[:-1])
    with path.open("w") as file:
        for number, image in enumerate(random.integers(images, size=count).tolist()):
            text = texts[number % len(texts)] if texts else " ".join(f"w{word}" for word in words[number])
            answers = [f"a{number % ANSWERS}"] * 7 + [f"a{(7 * number + 1) % ANSWERS}"] * 3
            print(json.dumps({"image": f"{image:012}.jpg", "question": text, "answer": answers}), file=file)
    return path


def write_captions(path: Path, images: int) -> Path:
    """Five an image, of 10.5 Zipf-distributed words on average, with a tail of long ones."""
    random = np.random.default_rng(0)
    lengths = 8 + random.geometric(1 / 3.5, 5 * images) - 1
    captions = (" ".join(f"w{word}" for word in random.zipf(1.2, length) % (CAPTION_WORDS - 3)) for length in lengths)
    path.write_text("image,caption\n" + "".join(f"{n // 5:012}.jpg,{text}\n" for n, text in enumerate(captions)))
    return path


def write_datasets(folder: Path, examples: int) -> tuple[Path, Path]:
    """So many questions, and as many captions."""
    store = write_store(folder / "store", examples // 5)
    table = write_questions(folder / "questions.jsonl", round(examples / QUESTIONS_PER_IMAGE), examples)
    regionfeat.prepare_dataset(store, table, folder / "questions")
    table = write_captions(folder / "captions.csv", examples // 5)
    regionfeat.prepare_dataset(store, table, folder / "captions", parser="none")
    return folder / "questions", folder / "captions"
