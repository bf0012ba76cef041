"""Tiny valid records, stores and annotation files."""

import base64
import csv
import dataclasses
import json

import numpy as np
from msgspec.structs import replace

from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.regions import Labels, Regions
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.scene import geometric_scene_graph

LABELS = Labels(("cat", "dog", "traffic light", "cup"), ("red", "blue", "green"))


def coco_name(number):
    return f"train2014/COCO_train2014_{number:012}.jpg"


def make_regions(image_id, seed=0, count=None, width=16, dtype=np.float16):
    """A region's feature holds its object in the first four columns, and its attribute in the next three."""
    random = np.random.default_rng(seed)
    count = count or int(random.integers(2, 7))
    objects, attributes = random.integers(4, size=count), random.integers(3, size=count)
    features = random.normal(0, 0.1, (count, width))
    features[np.arange(count), objects] += 1
    features[np.arange(count), 4 + attributes] += 1
    corners = np.sort(random.random((count, 2, 2)) * (640, 480), axis=1).reshape(count, 4)
    regions = Regions(
        image_id,
        640,
        480,
        features.astype(dtype),
        corners.astype(np.float32),
        np.sort(random.uniform(0.1, 1, count))[::-1].astype(np.float32),
        objects.astype(np.int32),
        random.random(count, np.float32),
        attributes.astype(np.int32),
        random.random(count, np.float32),
        LABELS,
    )
    return dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.2))


def add_to_store(path, records, shard_size=1000):
    for start in range(0, len(records), shard_size):
        with StoreWriter(path) as writer:
            for regions in records[start : start + shard_size]:
                writer.add(Entry(regions.id, regions.id, 0, 0), regions)


def make_store(path, records, shard_size=1000, fingerprint="test"):
    path.mkdir(parents=True)
    features = records[0].features
    manifest = StoreManifest(
        complete=False,
        fingerprint=Fingerprint(detector=fingerprint),
        weights="none",
        precision="fp32",
        dtype=features.dtype.name,
        feature_width=features.shape[1],
        labels=LabelNames(*LABELS),
    )
    STORE.write_manifest(path, manifest)
    fold_journal(path)
    add_to_store(path, records, shard_size)
    fold_journal(path)
    STORE.write_manifest(path, replace(manifest, complete=True))
    return path


def assert_same_regions(first, second):
    for field in dataclasses.fields(Regions):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        if isinstance(ours, np.ndarray):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours == theirs


def write_cocoqa(folder, rows):
    """`rows` are (image number, question, answer, type)."""
    folder.mkdir(parents=True)
    for name, column in zip(("img_ids", "questions", "answers", "types"), zip(*rows, strict=True), strict=True):
        (folder / f"{name}.txt").write_text("".join(f"{value}\n" for value in column))
    return folder


def write_vqa(folder, rows, split="train2014", prefix="v2_"):
    """`rows` are (image number, question, list of answers or None)."""
    folder.mkdir(parents=True, exist_ok=True)
    header = {"info": {}, "data_type": "mscoco", "data_subtype": split}
    questions = [{"image_id": row[0], "question": row[1], "question_id": 100 + n} for n, row in enumerate(rows)]
    (folder / f"{prefix}OpenEnded_mscoco_{split}_questions.json").write_text(
        json.dumps({**header, "questions": questions})
    )
    annotations = [
        {
            "question_id": 100 + number,
            "image_id": image,
            "answer_type": "other",
            "question_type": text.split()[0].lower(),
            "multiple_choice_answer": max(answers, key=answers.count),
            "answers": [{"answer": answer, "answer_id": n + 1} for n, answer in enumerate(answers)],
        }
        for number, (image, text, answers) in enumerate(rows)
        if answers
    ]
    if annotations:
        (folder / f"{prefix}mscoco_{split}_annotations.json").write_text(
            json.dumps({**header, "annotations": annotations[::-1]})
        )
    return folder


def colour_questions(records):
    """Rows for `write_cocoqa` that only attention to the right region can answer."""
    return [
        (int(regions.id[-16:-4]), f"what color is the {name}", colour, 2)
        for regions in records
        for name, colour in zip(regions.objects, regions.attributes, strict=True)
        if regions.objects.count(name) == 1
    ]


def write_captions(path, rows):
    """`rows` are (image id, caption)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "caption"), *rows])
    return path


def write_tsv(path, ids, seed=0, width=8):
    """Features in bottom-up-attention's six columns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for number, image_id in enumerate(ids):
            regions = make_regions(image_id, [seed, number], count=3, width=width, dtype=np.float32)
            arrays = (base64.b64encode(array).decode() for array in (regions.boxes, regions.features))
            print(image_id, 640, 480, 3, *arrays, sep="\t", file=file)
    return path


def write_table(path, rows):
    """`rows` are (image id, question, answer)."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "question", "answer"), *rows])
    return path


def files_in(folder):
    """The bytes of each, by its path below the folder."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {name: path.read_bytes() for path in files if not (name := str(path.relative_to(folder))).startswith(".")}
