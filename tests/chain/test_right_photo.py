"""A question gets its own photo's features, and a run is scored only on features of its own kind."""

import json
import shutil
from pathlib import Path

import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.pipelines.extract import plan
from tests.builders import coco_name, make_regions, make_store, write_cocoqa, write_table, write_tsv

PUBLISHED = "trainval_resnet101_faster_rcnn_genome_36.tsv"


def write_genome(coco_ids):
    Path("vg").mkdir()
    Path("vg/image_data.json").write_text(json.dumps([{"image_id": n, "coco_id": c} for n, c in coco_ids.items()]))
    entries = [{"id": n, "qas": [{"qa_id": n, "question": "What?", "answer": "Red."}]} for n in coco_ids]
    Path("vg/question_answers.json").write_text(json.dumps(entries))
    return "vg"


def joined(dataset="dataset"):
    return {row["id"]: row["image"] for row in regionfeat.open_dataset(dataset).examples(["id", "image"]).to_pylist()}


@pytest.mark.parametrize("name", [PUBLISHED, "karpathy_train_resnet101_faster_rcnn_genome.tsv.1"])
def test_genomes_questions_find_cocos_features_through_coco_id(chain, name):
    chain("import", write_tsv(Path(name), ["9", "10"]), "--out", "store")
    chain.prepare("store", write_genome({9: 10, 10: None, 2400000: 9}), "dataset", status=3)
    assert joined() == {"9": "10", "2400000": "9"}


def test_they_find_extracted_coco_photos_too_and_prefer_their_own(chain):
    make_store(Path("store"), [make_regions(name) for name in (coco_name(9), coco_name(10), "VG_100K/11.jpg")])
    chain.prepare("store", write_genome({9: 10, 11: 9}), "dataset")
    assert joined() == {"9": coco_name(10), "11": "VG_100K/11.jpg"}


def test_without_image_data_they_find_none(chain):
    chain("import", write_tsv(Path(PUBLISHED), ["9", "10"]), "--out", "store")
    Path(write_genome({9: 10}), "image_data.json").unlink()
    assert "image_data.json" in chain.prepare("store", "vg", "dataset", status=1)


def test_cocos_questions_never_get_genomes_features(chain):
    chain("import", write_tsv(Path("vg_gqa_obj36.tsv"), ["9"]), "--out", "store")
    questions = write_cocoqa(Path("qa"), [(9, "what", "cat", 0)])
    assert "visual-genome's numbers" in chain.prepare("store", questions, "dataset", status=1)


@pytest.mark.parametrize(("numbers", "image"), [("coco", "10"), ("visual-genome", "9")])
def test_numbers_of_no_known_owner_are_asked_about(chain, numbers, image):
    chain("import", write_tsv(Path("features.tsv"), ["9", "10"]), "--out", "store")
    assert "--numbers coco" in chain.prepare("store", write_genome({9: 10}), "dataset", status=1)
    chain.prepare("store", "vg", "dataset", "--numbers", numbers)
    chain("import", "features.tsv", "--out", "store", "--numbers", numbers)
    chain("export", "store", "--format", "tsv", "--out", "export")
    chain("import", "export", "--out", "back")
    chain.prepare("back", "vg", "again")
    assert joined() == joined("again") == {"9": image}


def test_a_few_numbers_in_common_are_asked_about_and_most_are_not(chain):
    chain("import", write_tsv(Path("features.tsv"), map(str, range(1, 21))), "--out", "store")
    chance, own = (write_cocoqa(Path(f"qa{n}"), [(m, "what", "cat", 0) for m in range(n, n + 20)]) for n in (19, 5))
    assert "--numbers" in chain.prepare("store", chance, "dataset", status=1)
    chain.prepare("store", own, "dataset", status=3)


def test_an_export_remembers_that_its_numbers_are_cocos(chain):
    make_store(Path("store"), [make_regions(coco_name(n), n) for n in (9, 10)])
    chain("export", "store", "--format", "hdf5", "--out", "export")
    chain("import", "export", "--out", "back")
    chain.prepare("back", write_genome({9: 10}), "dataset")
    assert joined() == {"9": "10"}


@pytest.mark.parametrize("stored", ["0001.jpg", "0001"])
@pytest.mark.parametrize("names", [("cats/0001.jpg", "dogs/0001.jpg"), ("0001.jpg", "0001.png")])
def test_two_files_are_never_one_image(chain, stored, names):
    chain("import", write_tsv(Path("f.tsv"), [stored]), "--out", "store")
    table = write_table(Path("q.csv"), [(name, "What?", "cat") for name in names])
    assert "are two files" in chain.prepare("store", table, "dataset", status=1)


def test_one_file_may_be_written_in_several_ways(chain):
    chain("import", write_tsv(Path("f.tsv"), ["0001.jpg"]), "--out", "store")
    names = ["0001", "./0001.jpg", "cats/0001.jpg", "/elsewhere/cats/0001.jpg"]
    chain.prepare("store", write_table(Path("q.csv"), [(name, "What?", "cat") for name in names]), "dataset")
    assert set(joined().values()) == {"0001.jpg"}


def test_a_path_to_a_namesake_that_was_not_extracted_is_left_out(chain, monkeypatch):
    monkeypatch.setattr(plan, "ExtractJob", trivial.TrivialJob)
    for folder, content in (("cats", "cat"), ("dogs", "dog"), ("copy", "cat")):
        Path(folder).mkdir()
        Path(folder, "0001.jpg").write_text(content)
    chain("extract", "cats/0001.jpg", "--weights", trivial.write_weights(Path("w")), "--workers", 0, "--out", "store")
    chain.prepare("store", write_table(Path("q.csv"), [("dogs/0001.jpg", "What?", "dog")]), "dataset", status=1)
    chain.prepare("store", write_table(Path("q.csv"), [("copy/0001.jpg", "What?", "cat")]), "dataset")


@pytest.fixture
def two_detectors(chain):
    for seed, name in enumerate(("resnet", "clip")):
        chain(
            "import", write_tsv(Path(name, "features.tsv"), [f"img{n}" for n in range(20)], seed), "--out", f"{name}.s"
        )
        chain.prepare(f"{name}.s", chain.table(), f"{name}.d")
    chain.train("resnet.d", "run")


def test_files_of_one_name_are_told_apart_by_their_values(chain, two_detectors):
    assert "--source 'features.tsv'" in chain("evaluate", "run", "clip.d", status=1)
    assert "other values" in chain("import", "clip/features.tsv", "--out", "resnet.s", status=1)
    chain("merge", "resnet.s", "clip.s", "--out", "both", status=1)
    shutil.copytree("resnet", "copy")
    chain("import", "copy/features.tsv", "--out", "copy.s")
    assert regionfeat.open_store("copy.s").fingerprint == regionfeat.open_store("resnet.s").fingerprint
    shutil.copy("clip/features.tsv", "resnet")
    assert "other values" in chain("import", "resnet/features.tsv", "--out", "resnet.s", status=1)


def test_a_store_keeps_its_fingerprint_as_parts_are_added(chain):
    chain("import", write_tsv(Path("f.tsv.0"), "ab"), "--out", "store")
    before = regionfeat.open_store("store").fingerprint
    chain("import", write_tsv(Path("f.tsv.1"), "cd", seed=1), "--out", "store")
    chain("import", write_tsv(Path("more/g.tsv"), "e", seed=2), "--out", "store", "--source", "f.tsv")
    assert (list(store := regionfeat.open_store("store")), store.fingerprint) == (list("abcde"), before)


@pytest.mark.parametrize(("width", "status"), [(8, 0), (16, 1)])
def test_source_names_a_kind_but_cannot_change_a_width(chain, two_detectors, width, status):
    tsv = write_tsv(Path("test.tsv"), ["img30"], seed=5, width=width)
    chain("import", tsv, "--out", "test.s", "--source", "features.tsv")
    chain.prepare("test.s", chain.table(numbers=[30]), "test.d")
    assert ("feature width is 16, not 8" in chain("evaluate", "run", "test.d", status=status)) == bool(status)


@pytest.mark.parametrize("format", ["parquet", "npz", "hdf5", "tsv"])
def test_an_export_of_an_extracted_store_comes_back_as_its_kind(chain, format):
    make_store(Path("store"), [make_regions(f"img{n}", n) for n in range(20)])
    chain.prepare("store", chain.table(), "dataset")
    chain.train("dataset", "run")
    chain("export", "store", "--format", format, "--renumber", "--out", "export")
    chain("import", "export", "--out", "back")
    chain.prepare("back", "q.csv", "again")
    assert regionfeat.open_store("back").fingerprint == regionfeat.open_store("store").fingerprint
    if format == "tsv":  # which has no place for labels
        assert "reads its regions' labels" in chain("evaluate", "run", "again")
    else:
        assert (
            chain.facts("evaluate", "run", "again")["accuracy"] == chain.facts("evaluate", "run", "dataset")["accuracy"]
        )
    if format == "parquet":
        assert "20 copied" in chain("merge", "back", "store", "--out", "both")
