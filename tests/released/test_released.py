"""What each release wrote opens today with the same records and predictions, and can be carried on."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

import regionfeat
from tests.released import write_fixtures as fixtures
from tests.train.runs import send

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def expected(request, tmp_path, monkeypatch):
    """What the release read from its own folders, which are unpacked in the working directory."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text(encoding="utf-8"))


def assert_predicts(run, dataset, recorded):
    found = fixtures.read_predictions(run, dataset)
    assert found["predictions"] == recorded["predictions"]
    assert {name: found["scores"][name] for name in recorded["scores"]} == recorded["scores"]


def test_stores_hold_the_same_records(expected):
    assert list(Path("killed.store/journal").glob("*.parquet"))
    for name, recorded in expected["stores"].items():
        assert fixtures.read_store(name) == recorded
        assert regionfeat.verify(name).damage == []
        assert regionfeat.describe(name)["finished"] == (name != "killed.store")


def test_stores_can_be_searched_and_selected_from(expected):
    store = regionfeat.open_store("extracted.store")
    label, count = next(iter(regionfeat.describe(store.path)["commonest_labels"].items()))
    found = regionfeat.find_images(store.path, label)
    assert len(found) == count
    regionfeat.select_images(store.path, "selected.store", label=label)
    assert regionfeat.find_images("selected.store", label) == found
    selected = regionfeat.open_store("selected.store")
    assert selected.fingerprint == store.fingerprint
    assert [selected.records(image_id) for image_id in found] == [store.records(image_id) for image_id in found]


def test_a_killed_import_resumes_and_keeps_its_fingerprint(expected, cli):
    assert "already stored" in cli(*fixtures.IMPORT, "--out", "killed.store").stdout
    assert fixtures.read_store("killed.store") == expected["stores"]["imported.store"]
    assert regionfeat.describe("killed.store")["finished"]


def test_an_extracted_store_takes_more_images(expected, cli, detr_weights):
    Path("photos/cat.jpg").rename("kitten.jpg")
    assert cli(*fixtures.EXTRACT, "kitten.jpg", "--out", "extracted.store").exit_code == 0
    found, recorded = fixtures.read_store("extracted.store"), expected["stores"]["extracted.store"]
    assert found["fingerprint"] == recorded["fingerprint"]
    assert found["images"].keys() == {"kitten.jpg", *recorded["images"]}


def test_datasets_hold_the_same_rows(expected):
    for name, recorded in expected["datasets"].items():
        assert fixtures.read_dataset(f"{name}.dataset") == recorded
        assert regionfeat.verify(f"{name}.dataset").damage == []


@pytest.mark.parametrize("name", ["questions", "captions"])
def test_the_same_prepare_restores_a_lost_part(expected, cli, spacy_model, name):
    before = regionfeat.open_dataset(f"{name}.dataset").digest()
    Path(f"{name}.dataset/examples/part-00000.parquet").unlink()
    assert cli("prepare", *fixtures.DATASETS[name], "--out", f"{name}.dataset").exit_code in (0, 3)
    assert fixtures.read_dataset(f"{name}.dataset") == expected["datasets"][name]
    assert regionfeat.open_dataset(f"{name}.dataset").digest() == before


def test_runs_give_the_same_predictions_and_scores(expected):
    for name, (dataset, _) in fixtures.RUNS.items():
        assert_predicts(f"{name}.run", f"{dataset}.dataset", expected["runs"][name])
    assert_predicts("han.run", "vqa.dataset", expected["on_vqa"])


def test_a_run_predicts_the_same_on_a_dataset_prepared_today(expected, cli):
    cli("prepare", "imported.store", "inputs/questions.csv", "--parser", "none", "--out", "today.dataset")
    found = fixtures.read_predictions("topdown.run", "today.dataset")
    assert found["predictions"] == expected["runs"]["topdown"]["predictions"]


def test_a_run_gives_the_same_reply_about_a_photo(expected, detr_weights):
    reply = regionfeat.ask_question("photos.run", "photos/cat.jpg", fixtures.QUESTION, device="cpu").facts()
    assert (reply["answer"], reply["unknown_words"]) == (expected["reply"]["answer"], [])
    assert reply["probability"] == pytest.approx(expected["reply"]["probability"], abs=1e-3)


def test_an_unfinished_run_ends_with_the_same_losses(expected, cli):
    assert not regionfeat.describe("unfinished.run")["finished"]
    assert "Resuming" in cli(*fixtures.training_command("unfinished")).stderr
    assert fixtures.read_losses("unfinished.run") == pytest.approx(expected["resumed_losses"], abs=1e-3)


def test_a_relation_run_gives_the_same_edges(expected):
    assert regionfeat.relate_store("imported.store", "relations") == 24
    recorded = expected["stores"]["learned.store"]["images"]
    for image_id, regions in regionfeat.open_store("imported.store").items():
        relations = recorded[image_id]["scene_graph"][2]
        assert [list(relation[:3]) for relation in regions.relations] == [relation[:3] for relation in relations]
        assert [relation.score for relation in regions.relations] == pytest.approx([r[3] for r in relations], abs=1e-3)
    assert regionfeat.relate_store("learned.store", "relations") == 0


@pytest.mark.parametrize(("export", "store"), [("parquet.export", "extracted.store"), ("tsv.export", "imported.store")])
def test_exports_import_whole(expected, cli, export, store):
    assert cli("import", export, "--out", "back.store").exit_code == 0
    assert fixtures.read_store("back.store")["images"] == expected["stores"][store]["images"]


def test_every_folder_has_a_page(expected):
    for name in ("extracted.store", "learned.store", "questions.dataset", "han.run", "self-critical.run"):
        regionfeat.write_page(name, f"{name}.html", device="cpu")
        assert name in Path(f"{name}.html").read_text()


def test_a_released_run_says_which_photos_it_was_trained_on_while_it_has_its_dataset(expected):
    def trained_on():
        return regionfeat.evaluate_run("unfinished.run", "questions.dataset")["trained_on"]

    assert trained_on() == 6 * 3 + 3
    shutil.rmtree("vqa.dataset")
    assert trained_on() is None


@pytest.mark.parametrize("key", ["words", "answers"])
def test_a_released_runs_reordered_vocabulary_is_noticed(expected, key):
    assert regionfeat.verify("topdown.run").damage == []
    vocabulary = json.loads((path := Path("topdown.run/vocabulary.json")).read_text())
    path.write_text(json.dumps(vocabulary | {key: vocabulary[key][::-1]}))
    assert [damage.file for damage in regionfeat.verify("topdown.run").damage] == [path]


def test_importing_the_same_file_again_keeps_its_runs_and_han_takes_new_symbols(expected, cli, spacy_model):
    cli(*fixtures.IMPORT, "--out", "imported.store", "--overwrite")
    assert_predicts("han.run", "questions.dataset", expected["runs"]["han"])
    Path("q.csv").write_text("image,question,answer\n1,Is it 50% full?,red\n")
    cli("prepare", "imported.store", "q.csv", "--walks", 4, "--out", "today.dataset")
    assert regionfeat.evaluate_run("han.run", "today.dataset")["examples"] == 1


def test_training_a_finished_run_again_leaves_it_as_its_release_can_read(expected, cli):
    before = Path("topdown.run/manifest.json").read_bytes()
    assert cli(*fixtures.training_command("topdown")).exit_code == 0
    assert Path("topdown.run/manifest.json").read_bytes() == before


def test_a_released_runs_garbled_metrics_are_mended_by_training_again(expected, cli):
    losses = fixtures.read_losses("topdown.run")
    Path("topdown.run/metrics.jsonl").write_text("{")
    assert cli(*fixtures.training_command("topdown")).exit_code == 0
    assert fixtures.read_losses("topdown.run") == losses


def test_the_documented_files_of_a_released_run_serve_a_colleague(expected, cli, detr_weights):
    for name in ("photos", "han", "self-critical"):
        send(Path(f"{name}.run"), Path(f"far/away/{name}.run"))
    asked = cli("ask", "far/away/photos.run", "photos/cat.jpg", fixtures.QUESTION)
    assert (asked.stdout.strip(), asked.stderr) == (expected["reply"]["answer"], "")
    for name, dataset in (("han", "questions.dataset"), ("self-critical", "captions.dataset")):
        ours, theirs = (cli("evaluate", f"{at}{name}.run", dataset, "--no-java", "--json") for at in ("", "far/away/"))
        scores = json.loads(ours.stdout) | {"trained_on": None}
        del scores["unseen"]
        assert (json.loads(theirs.stdout), theirs.stderr) == (scores, "")
    assert re.search("trained_on +unknown", cli("evaluate", "far/away/han.run", "questions.dataset").stdout)
    assert regionfeat.describe("far/away/han.run")["finished"] is None
    assert "stopped" in cli("evaluate", "unfinished.run", "questions.dataset").stderr
