"""Writes a tiny folder of every kind, and what was read from each, into one archive.

Run it with a release installed, to add that release to the tests: `python write_fixtures.py ARCHIVE.tar.xz`.
An archive that is already committed is never written again.
"""

import base64
import contextlib
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

import regionfeat

OBJECTS, COLOURS = ("cat", "dog", "cup", "lamp"), ("red", "blue", "green")
NARROW = ["--set", "width=8", "--set", "holdout=0.25"]
CAPTIONING = [
    *NARROW,
    "--set",
    "fewest_uses=1",
    "--epochs",
    "60",
    "--set",
    "learning_rate=0.03",
    "--set",
    "dropout=0",
    "--set",
    "patience=0",
]
QUESTION = "Is the cat's bowl < 3 cm wide?"
# Each run's training dataset and options.
RUNS = {
    **{
        head: ("questions", ["--head", head, *NARROW, "--epochs", "25", "--set", "learning_rate=0.02"])
        for head in ("topdown", "topdown-relu", "coattention", "coattention-alternating", "han")
    },
    "topdown-caption": ("captions", ["--head", "topdown-caption", *CAPTIONING, "--set", "attention_width=8"]),
    "show-attend-tell": ("captions", ["--head", "show-attend-tell", *CAPTIONING, "--set", "attention_width=8"]),
    "semantic-attention": ("captions", ["--head", "semantic-attention", *CAPTIONING]),
    "self-critical": ("captions", ["--init", "topdown-caption.run", "--epochs", "1"]),
    "photos": ("photos", ["--head", "topdown", *NARROW, "--epochs", "25", "--set", "learning_rate=0.02"]),
    "unfinished": ("vqa", ["--head", "topdown", *NARROW, "--epochs", "40", "--val", "questions.dataset"]),
}
# Each dataset's store, annotations and options.
DATASETS = {
    "questions": ["imported.store", "inputs/questions.csv", "--walks", "4", "--vectors", "inputs/vectors.txt"],
    "vqa": ["imported.store", "inputs/vqa", "--walks", "4", "--vectors", "inputs/vectors.txt"],
    "captions": ["imported.store", "inputs/captions.csv", "--parser", "none", "--vectors", "inputs/vectors.txt"],
    "learned": ["learned.store", "inputs/questions.csv", "--parser", "none"],
    "photos": ["extracted.store", "inputs/photos.csv", "--parser", "none", "--vectors", "inputs/vectors.txt"],
}
IMPORT = ["import", "inputs/features.tsv", "--labels", "inputs"]
EXTRACT = ["extract", "photos", "--weights", "facebook/detr-resnet-50", "--size", "128", "--regions", "4"]


def read_store(path):
    store, images = regionfeat.open_store(path), {}
    for image_id, regions in store.items():
        arrays = (regions.features, regions.boxes, regions.scores, regions.object_scores, regions.attribute_scores)
        images[image_id] = {
            "arrays": hashlib.sha256(b"".join(array.tobytes() for array in arrays if array is not None)).hexdigest(),
            "shape": [regions.width, regions.height, *regions.features.shape],
            "labels": [regions.objects, regions.attributes],
            "scene_graph": regions.scene_graph,
        }
    return _plain({"fingerprint": store.fingerprint, "failed": store.failed, "images": images})


def read_dataset(path):
    dataset = regionfeat.open_dataset(path)
    words, vectors = dataset.word_vectors() or ([], np.zeros(0))
    tables = {"examples": dataset.examples().to_pylist(), "images": dataset.images().to_pylist()}
    return _plain({**tables, "words": words, "vectors": vectors.tolist(), "store": dataset.store.path.name})


def read_predictions(run, dataset):
    with tempfile.TemporaryDirectory() as folder:
        scores = regionfeat.evaluate_run(run, dataset, predictions=Path(folder, "p.json"), java=False, device="cpu")
        return {"scores": scores, "predictions": json.loads(Path(folder, "p.json").read_text())}


def read_losses(run):
    return [json.loads(line)["loss"] for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def training_command(name):
    dataset, options = RUNS[name]
    return ["train", f"{dataset}.dataset", *options, "--device", "cpu", "--out", f"{name}.run"]


def _plain(value):
    return json.loads(json.dumps(value))


def _run(*arguments, until=None):
    """With `until`, the command is killed as soon as that holds."""
    process = subprocess.Popen([sys.executable, "-m", "regionfeat", *map(str, arguments)])
    while until and not until():
        assert process.poll() is None
        time.sleep(0.001)
    if until:
        process.kill()
    assert process.wait() in ((-9,) if until else (0, 3))


def _write_inputs(folder):
    random, rows, questions, captions, relations = np.random.default_rng(0), [], [], [], {}
    for number in range(1, 25):
        objects, colours = random.permutation(4)[:3], random.integers(3, size=3)
        features = np.hstack([np.eye(4)[objects], np.eye(3)[colours], random.random((3, 1))]).astype("<f4")
        corners = np.sort(random.integers(400, size=(3, 2, 2)), axis=1).reshape(3, 4) + np.array([0, 0, 9, 9])
        sure = np.array([0.9, 0.8, 0.7], "<f4")
        cells = [base64.b64encode(a).decode() for a in (objects, sure, colours, sure, corners.astype("<f4"), features)]
        rows.append("\t".join([str(number), "480", "640", *cells[:4], "3", *cells[4:]]))
        for thing, colour in zip(objects, colours, strict=True):
            questions.append((number, f"What color is the {OBJECTS[thing]}?", COLOURS[colour]))
            captions.append(f"{number},No {OBJECTS[6 - objects.sum()]} is here.")
        ends = [
            {"category": int(n), "bbox": box[[1, 3, 0, 2]].tolist()} for n, box in zip(objects, corners, strict=True)
        ]
        relations[f"{number}.jpg"] = [{"subject": ends[0], "predicate": int(objects[0] % 2), "object": ends[1]}]
    spelt = [(1, "Is 2 < 3?", "Two"), (2, "Is 2 > 3?", "2"), (3, "लड़की कहाँ है?", "two."), (99, "What is lost?", "red")]
    words = [*OBJECTS, *COLOURS, "what", "is", "the", "a"]
    asked = [{"question_id": n, "image_id": image, "question": text} for n, (image, text, _) in enumerate(questions)]
    answered = [{**asked[n], "answers": [{"answer": answer}] * 10} for n, (*_, answer) in enumerate(questions)]
    subjects = ("astronaut", "cat", "cup", "motorcycle", "rocket")
    files = {
        "features.tsv": "\n".join([*rows, rows[0].replace("1", "50", 1)[:-9]]),
        "objects_vocab.txt": "\n".join(OBJECTS),
        "attributes_vocab.txt": "\n".join(COLOURS),
        "vectors.txt": "\n".join(" ".join([word, *map(str, random.normal(size=6).round(2))]) for word in words),
        "questions.csv": "\n".join(["image,question,answer", *(",".join(map(str, row)) for row in questions + spelt)]),
        "captions.csv": "\n".join(["image,caption", *captions, "1,लड़की यहाँ है"]),
        "photos.csv": "\n".join(["image,question,answer", *(f"{name}.jpg,{QUESTION},{name}" for name in subjects)]),
        "vqa/val_questions.json": json.dumps({"data_type": "mscoco", "questions": asked[:18]}),
        "vqa/val_annotations.json": json.dumps({"annotations": answered[:18]}),
        "vrd/objects.json": json.dumps(OBJECTS),
        "vrd/predicates.json": json.dumps(["near", "behind"]),
        "vrd/annotations_train.json": json.dumps(relations),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")


def _write_photos(folder):
    folder.mkdir()
    for subject, pixels in {
        "astronaut": skimage.data.astronaut(),
        "cat": skimage.data.chelsea(),
        "cup": skimage.data.coffee(),
        "motorcycle": skimage.data.stereo_motorcycle()[0],
        "rocket": skimage.data.rocket(),
    }.items():
        (photo := Image.fromarray(pixels)).thumbnail((128, 128))
        photo.save(folder / f"{subject}.jpg")


def _write_folders():
    _write_inputs(Path("inputs"))
    _write_photos(Path("photos"))
    _run(*EXTRACT, "--precision", "fp32", "--out", "extracted.store")
    _run(*IMPORT, "--shard-size", 10, "--out", "imported.store")
    journal = Path("killed.store/journal")
    _run(*IMPORT, "--shard-size", 1, "--out", "killed.store", until=lambda: len(list(journal.glob("*.parquet"))) > 4)
    _run("train-relations", "inputs/vrd", "--vectors", "inputs/vectors.txt", "--epochs", 10, "--out", "relations")
    _run(*IMPORT, "--out", "learned.store")
    _run("extract", "--relations", "relations", "--out", "learned.store")
    _run("export", "extracted.store", "--format", "parquet", "--shard-size", 2, "--out", "parquet.export")
    _run("export", "imported.store", "--format", "lxmert-tsv", "--renumber", "--shard-size", 10, "--out", "tsv.export")
    for name, arguments in DATASETS.items():
        _run("prepare", *arguments, "--out", f"{name}.dataset")
    for name in RUNS:
        _run(
            *training_command(name),
            until=Path("unfinished.run/last.safetensors").exists if name == "unfinished" else None,
        )


def _read_folders():
    reply = regionfeat.ask_question("photos.run", "photos/cat.jpg", QUESTION, device="cpu")
    expected = {
        "stores": {path.name: read_store(path) for path in sorted(Path().glob("*.store"))},
        "datasets": {name: read_dataset(f"{name}.dataset") for name in DATASETS},
        "runs": {name: read_predictions(f"{name}.run", f"{dataset}.dataset") for name, (dataset, _) in RUNS.items()},
        "on_vqa": read_predictions("han.run", "vqa.dataset"),
        "reply": reply.facts(),
    }
    shutil.copytree("unfinished.run", "kept")
    _run(*training_command("unfinished"))
    expected["resumed_losses"] = read_losses("unfinished.run")
    shutil.rmtree("unfinished.run")
    Path("kept").rename("unfinished.run")
    Path("expected.json").write_text(json.dumps(expected), encoding="utf-8")


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "x:xz") as archive, tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        _write_folders()
        _read_folders()
        archive.add(".", filter=lambda member: None if member.name.endswith("tensorboard") else member)
