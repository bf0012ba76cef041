"""A wrong answer is not marked right, and a score says which photos it was measured on."""

import json
import shutil
from pathlib import Path

import pytest

import regionfeat
from tests.builders import write_captions, write_cocoqa, write_table, write_tsv

PAIRS = [("B+", "B-"), ("<5 mm", ">5 mm"), ("5", "-5"), ("15", "1,5"), ("A", "the"), ("none", "0")]


@pytest.mark.parametrize(("learnt", "true"), PAIRS)
def test_a_tables_answers_match_exactly_unless_vqas_rule_is_asked_for(chain, learnt, true):
    chain.store(numbers=range(3))
    chain.prepare("store", write_table(Path("a.csv"), [("img0", "What?", learnt)]), "train")
    chain.train("train", "run")
    test = write_table(Path("b.csv"), [("img1", "What?", true), ("img2", "What?", f" {learnt.swapcase()}. ")])
    chain.prepare("store", test, "exact")
    chain.prepare("store", test, "loose", "--match", "vqa")
    assert chain.facts("evaluate", "run", "exact")["accuracy"] == 50
    loose = chain.facts("evaluate", "run", "loose")
    assert (loose["accuracy"], loose["exact_accuracy"], loose["match"]) == (100, 50, "vqa")


def test_a_head_learns_answers_and_questions_that_differ_in_a_sign(chain):
    chain.store(numbers=range(8))
    rows = [(f"img{n}", f"Is x {sign} 3?", answer) for n in range(8) for sign, answer in (("<", "B+"), (">", "B-"))]
    chain.prepare("store", write_table(Path("q.csv"), rows), "dataset")
    chain.train("dataset", "run", "--epochs", 60, "--set", "learning_rate=0.02")
    assert chain.facts("evaluate", "run", "run", "dataset", "--predictions", "p.json")["accuracy"] == 100
    assert [record["answer"] for record in json.loads(Path("p.json").read_text())] == [row[2] for row in rows]


def test_a_published_data_set_keeps_its_rule_and_a_dataset_remembers_its_own(chain):
    chain("import", write_tsv(Path("f.tsv"), ["1"]), "--out", "store")
    chain.prepare("store", write_cocoqa(Path("qa"), [(1, "how many", "two", 1)]), "dataset")
    assert chain.facts("inspect", "dataset")["match"] == "vqa"
    assert "match is exact, not vqa" in chain.prepare("store", "qa", "dataset", "--match", "exact", status=1)
    chain.prepare("store", "qa", "dataset", "--match", "exact", "--overwrite")
    chain.prepare("store", "qa", "dataset")
    assert chain.facts("inspect", "dataset")["match"] == "exact"


def test_train_says_how_many_questions_are_cut(chain):
    chain.store(numbers=range(3))
    rows = [("img0", "很" * 20, "a"), ("img1", "so " * 15, "a"), ("img2", "so " * 14, "a")]
    chain.prepare("store", write_table(Path("q.csv"), rows), "dataset")
    assert "most_words=14 cuts 2 of 3 training questions short; --set most_words=20" in chain.train("dataset", "run")


@pytest.fixture
def splits(chain):
    """`test` has ten photos of `train`, and the ten of `rest`."""
    chain.store(numbers=range(30))
    for name, numbers in (("train", range(20)), ("test", range(10, 30)), ("rest", range(20, 30))):
        chain.prepare("store", chain.table(numbers=numbers), name)


def test_evaluate_and_the_page_count_training_photos_and_score_the_rest(chain, splits):
    chain.train("train", "run", "--set", "holdout=0")
    shutil.rmtree("train")
    mixed, rest = (chain.facts("evaluate", "run", name) for name in ("test", "rest"))
    assert (mixed["examples"], mixed["trained_on"], rest["trained_on"], "unseen" in rest) == (20, 10, 0, False)
    assert mixed["unseen"] == {"examples": 10, "accuracy": rest["accuracy"]}
    chain("view", "run", "--dataset", "test", "--out", "page.html")
    page = Path("page.html").read_text()
    assert "trained on the photos of 10 of these questions" in page
    assert f'<strong id="unseen">{rest["accuracy"]:.1f}%' in page


def test_held_out_photos_are_unseen_and_an_ensemble_has_seen_what_any_member_has(chain, splits):
    chain.train("train", "run", "--set", "holdout=0.25")
    facts = chain.facts("evaluate", "run", "train")
    assert (facts["trained_on"], facts["unseen"]["accuracy"]) == (
        15,
        chain.facts("inspect", "run")["best"]["val_accuracy"],
    )
    chain.train("test", "other", "--set", "holdout=0")
    assert chain.facts("evaluate", "run", "other", "rest")["unseen"] == {"examples": 0}


def test_a_photo_is_known_under_another_name(chain, splits):
    chain.train("train", "run", "--set", "holdout=0")
    Path("renamed.tsv").write_text(Path("store.tsv").read_text().replace("img", "pic"))
    chain("import", "renamed.tsv", "--out", "renamed", "--source", "store.tsv")
    chain.prepare("renamed", write_table(Path("q.csv"), [(f"pic{n}", "What?", "a") for n in (1, 25)]), "dataset")
    assert chain.facts("evaluate", "run", "dataset")["trained_on"] == 1


def test_the_checkpoint_is_chosen_on_unseen_photos_where_there_are_any(chain, splits):
    for name in ("test", "rest"):
        chain.train("train", f"{name}.run", "--val", name, "--epochs", 6)
    mixed, rest = (
        [json.loads(line)["val_accuracy"] for line in Path(f"{name}.run/metrics.jsonl").read_text().splitlines()]
        for name in ("test", "rest")
    )
    assert mixed == rest
    assert "on photos that it was trained on" in chain.train("train", "run", "--val", "train")
    assert chain.facts("inspect", "run")["validated_on_training_photos"]


def test_a_continued_captioner_has_seen_what_its_origin_has(chain):
    chain.store(numbers=range(9))
    for name, numbers in (("first", range(3)), ("second", range(3, 6)), ("all", range(9)), ("rest", range(6, 9))):
        chain.prepare("store", write_captions(Path("c.csv"), [(f"img{n}", f"a cat {n % 2}") for n in numbers]), name)
    chain.train("first", "origin", "--set", "fewest_uses=1", "--set", "attention_width=8", head="topdown-caption")
    chain("train", "second", "--init", "origin", "--epochs", 1, "--out", "run")
    facts, rest = (regionfeat.evaluate_run("run", name, java=False) for name in ("all", "rest"))
    assert facts["trained_on"] == 6
    assert facts["unseen"] == {name: rest[name] for name in facts["unseen"]}
    chain("view", "run", "--dataset", "all", "--out", "page.html")
    assert f'<strong id="unseen">{rest["cider"]:.1f}<' in Path("page.html").read_text()


def test_other_features_under_the_same_ids_are_other_photos(chain):
    for seed, name in enumerate(("train", "test")):
        chain(
            "import",
            write_tsv(Path(f"{name}.tsv"), [f"img{n}" for n in range(20)], seed),
            "--out",
            f"{name}.s",
            "--source",
            "x",
        )
        chain.prepare(f"{name}.s", chain.table(), name)
    chain.train("train", "run")
    assert chain.facts("evaluate", "run", "test")["trained_on"] == 0
