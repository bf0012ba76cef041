"""Runs the commands of `docs/recipes.md`, as they stand, on miniature data sets."""

import dataclasses
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.data.io.files import read_json
from regionfeat.extract import recipe
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights.finding import find_weights
from regionfeat.pipelines.extract import plan
from regionfeat.pipelines.extract.job import ExtractJob
from tests.builders import coco_name, write_cocoqa, write_vqa

RECIPES = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
COLOURS = ("red", "green", "blue")
SPLITS = {"train2014": range(20), "val2014": range(20, 30), "test2015": range(30, 34)}
GENOME = range(1, 13)


def write_gqa(folder):
    folder.mkdir()
    for name, images in (("train_balanced", GENOME[:8]), ("val_balanced", GENOME[8:]), ("submission_all", GENOME[8:])):
        records = {f"0{n}": {"imageId": str(n), "question": "Is the cat red?", "isBalanced": n != 12} for n in images}
        for number, record in enumerate(records.values() if "balanced" in name else ()):
            record |= {"answer": ("yes", "no")[number % 2], "types": {"structural": ("verify", "query")[number % 2]}}
        (folder / f"{name}_questions.json").write_text(json.dumps(records))
    cat = {"name": "cat", "attributes": ["red"], "relations": [{"name": "on", "object": "b"}]}
    for split, images in (("train", GENOME[:8]), ("val", GENOME[8:])):
        graphs = {n: {"objects": {"a": cat, "b": {"name": "sofa"}}} for n in images}
        (folder / f"{split}_sceneGraphs.json").write_text(json.dumps(graphs))


def write_visual_genome(folder):
    """Its image 1 is COCO's 25, of the validation split."""
    folder.mkdir()
    qas = [
        {"id": n, "qas": [{"qa_id": n, "question": "What color?", "answer": ("Red.", "Mauve.")[n % 2]}]} for n in GENOME
    ]
    (folder / "question_answers.json").write_text(json.dumps(qas))
    (folder / "image_data.json").write_text(
        json.dumps([{"image_id": n, "coco_id": 25 if n == 1 else None} for n in GENOME])
    )


class CostlessExtractor(trivial.TrivialExtractor):
    def outcomes(self, paths):
        """Each photo gets features of its own, or they would count as copies of one."""
        for path, regions in super().outcomes(paths):
            features = np.random.default_rng(list(Path(path).read_bytes())).random(regions.features.shape)
            yield path, dataclasses.replace(regions, features=features.astype(np.float16))


class CostlessJob(ExtractJob):
    def load_extractor(self, recipe, precision):
        return CostlessExtractor(width=16)


@pytest.fixture
def folder(tmp_path, monkeypatch, spacy_model):
    monkeypatch.chdir(tmp_path)
    for split, images in SPLITS.items():
        rows = [(n, "What color is the cat?", None if "test" in split else [COLOURS[n % 3]] * 10) for n in images]
        write_vqa(tmp_path / "vqa2", rows, split)
    for split, images in zip(("train", "test"), SPLITS.values(), strict=False):
        write_cocoqa(tmp_path / "cocoqa" / split, [(n, "what is the color", COLOURS[n % 3], 2) for n in images])
    write_gqa(tmp_path / "gqa")
    write_visual_genome(tmp_path / "visual-genome")
    (tmp_path / "glove.6B.300d.txt").write_text("what 1 0 2\ncolor 0 1 1\ncat 2 2 0\n")
    photos = [f"{split}/COCO_{split}_{n:012}.jpg" for split, images in SPLITS.items() for n in images]
    photos += [f"{name}/{n}.jpg" for n in GENOME for name in ("VG_100K" if n % 2 else "VG_100K_2", "gqa-images")]
    for photo in map(Path, photos):
        photo.parent.mkdir(exist_ok=True)
        photo.write_text(photo.name)
    weights = find_weights(str(trivial.write_weights(tmp_path / "weights")))
    monkeypatch.setattr(recipe, "find_weights", {VISUAL_GENOME_WEIGHTS: weights}.__getitem__)
    monkeypatch.setattr(plan, "ExtractJob", CostlessJob)
    return tmp_path


def run_section(cli, heading):
    """The detector costs nothing and runs in this process. Training is made small."""
    section = RECIPES.split(f"## {heading}\n")[1].split("\n## ")[0].replace("\\\n", "")
    results = []
    for line in re.findall(r"^    regionfeat (.*)", section, re.MULTILINE):
        words = shlex.split(line)
        extra = {"extract": ["--workers", 0], "train": ["--epochs", 1, "--set", "width=8"], "evaluate": ["--json"]}
        results.append(cli(*words, *extra.get(words[0], [])))
        assert results[-1].exit_code == 0, (line, results[-1].stderr)
    assert results
    return results


def stored(name):
    """How many images a store has, and how many regions were asked of each."""
    store = regionfeat.open_store(name)
    return len(store), store.manifest.fingerprint.regions


def test_vqa_to_a_test_server_file(cli, folder):
    run_section(cli, "VQA v2")
    assert (stored("coco.store"), stored("genome.store")) == ((34, "36"), (12, "36"))
    predictions = read_json(folder / "vqa-test.json")
    assert [record["question_id"] for record in predictions] == [100, 101, 102, 103]
    assert sorted(read_json(folder / "vqa-all.run/vocabulary.json")["answers"]) == sorted(COLOURS)
    assert "exists" in cli("evaluate", "vqa-all.run", "vqa-test.dataset", "--predictions", "vqa-test.json").stderr

    # Visual Genome's copy of a validation photo is reported, and --exclude drops it.
    flags = ["--head", "topdown", "--val", "vqa-val.dataset", "--epochs", 1, "--set", "width=8", "--out", "leaky.run"]
    assert (
        "1 validation images are trained on too" in cli("train", "vqa-train.dataset", "genome.dataset", *flags).stderr
    )
    report = regionfeat.prepare_dataset(
        "genome.store", "visual-genome", "clean", parser="none", exclude="vqa-val.dataset"
    )
    assert (report.examples, report.excluded) == (11, 1)

    # Runs with different answers make an ensemble.
    (folder / "answers.txt").write_text("Mauve\nRed\n")
    cli("train", "vqa-train.dataset", *flags, "--overwrite", "--answers", "answers.txt")
    assert read_json(folder / "leaky.run/vocabulary.json")["answers"] == ["Mauve", "Red"]
    alone, twice, mixed = (
        regionfeat.evaluate_run(runs, "vqa-val.dataset")
        for runs in ("vqa.run", ["vqa.run"] * 2, ["vqa.run", "leaky.run"])
    )
    assert alone["accuracy"] == twice["accuracy"]
    assert (mixed["head"], mixed["examples"]) == ("topdown-relu+topdown", 10)


def test_cocoqa(cli, folder):
    assert list(json.loads(run_section(cli, "COCO-QA")[-1].stdout)["by_answer_type"]) == ["color"]
    assert stored("coco.store") == (34, "36")


def test_gqa(cli, folder):
    scores = [json.loads(result.stdout) for result in run_section(cli, "GQA") if result.stdout.startswith("{")]
    assert stored("gqa.store") == (12, "36")
    annotated = scores[-1]
    assert (annotated["examples"], annotated["scene_graphs"]) == (3, "annotated")
    assert list(annotated["by_answer_type"]) == ["binary", "open"]
    assert [record["questionId"] for record in read_json(folder / "gqa-test.json")] == ["09", "010", "011", "012"]
    assert regionfeat.open_dataset("gqa-val-true.dataset").images()["nodes"][0].as_py() == ["cat", "sofa", "red", "on"]


def test_coco_captions(cli, folder, monkeypatch):
    monkeypatch.setattr("regionfeat.train.scoring.captions.java_scores", lambda *_: {})
    images = [
        {
            "filepath": "train2014",
            "filename": coco_name(number).partition("/")[2],
            "cocoid": number,
            "imgid": number,
            "split": ("train", "restval", "val", "test")[number % 4],
            "sentences": [{"raw": f"A {colour} cat.", "tokens": ["a", colour, "cat"]} for colour in COLOURS],
        }
        for number in range(12)
    ]
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images, "dataset": "coco"}))
    assert json.loads(run_section(cli, "COCO captions")[-1].stdout)["beam"] == 5
    assert stored("coco.store") == (30, "10-100")
    assert [record["image_id"] for record in read_json(folder / "captions-test.json")] == [3, 7, 11]
    assert regionfeat.describe("captions-cider.run")["settings"]["self_critical"]
