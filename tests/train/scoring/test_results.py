"""The table of predictions, and the report over seeds."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import regionfeat
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.train.answering.attention import explain
from regionfeat.train.run import Run
from tests.builders import make_regions, make_store, write_captions
from tests.train.runs import stopped_at

ODD = "=a|b_%&<i>"
TEXTS = ["=1+1 is it café?", '@what, "then"\nis it?', " -which 猫?", "what is it?"]
SMALL = {"epochs": 1, "width": 8, "holdout": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    records = [make_regions(f"{number}.jpg", number) for number in range(60)]
    make_store(folder / "store", records)
    questions = [
        {"image": one.id, "question": TEXTS[n % 4], "answer": f"+{one.objects[0]}", "type": (ODD, "plain")[n % 2]}
        for n, one in enumerate(records)
    ]
    for name, rows in (("train", questions[:30]), ("other", questions[:20]), ("test", questions[25:])):
        (folder / f"{name}.json").write_text(json.dumps(rows))
        regionfeat.prepare_dataset(folder / "store", folder / f"{name}.json", folder / name, parser="none", workers=0)
    captions = [(one.id, f"{start} {one.objects[0]} here") for one in records for start in ("A", "=The")]
    write_captions(folder / "c.csv", captions)
    regionfeat.prepare_dataset(folder / "store", folder / "c.csv", folder / "captions", parser="none", workers=0)
    return folder


def trained(folder, name, head="topdown", data="train", init=None, **settings):
    regionfeat.train_head(folder / data, head, folder / name, init=init, settings=SMALL | settings)
    return folder / name


@pytest.fixture(scope="module")
def seeds(folder):
    return [trained(folder, f"seed{seed}", seed=seed, epochs=10, learning_rate=0.05) for seed in range(3)]


@pytest.fixture(scope="module")
def captioners(folder):
    settings = {"fewest_uses": 1, "attention_width": 8, "learning_rate": 0.05, "epochs": 12, "dropout": 0}
    return [trained(folder, f"said{seed}", "topdown-caption", "captions", seed=seed, **settings) for seed in range(2)]


def test_the_table_of_answers_agrees_with_the_scores_and_the_json(folder, seeds, tmp_path, monkeypatch):
    whole = Dataset.example_blocks
    monkeypatch.setattr(
        Dataset, "example_blocks", lambda *given: (b[n : n + 8] for b in whole(*given) for n in range(0, len(b), 8))
    )
    for name in ("p.parquet", "p.CSV", "p.txt"):
        scores = regionfeat.evaluate_run(seeds[0], folder / "test", predictions=tmp_path / name, device="cpu")
    exact, sheet = pd.read_parquet(tmp_path / "p.parquet"), pd.read_csv(tmp_path / "p.CSV")
    assert list(exact) == list(sheet) == ["id", "image", "question", "prediction", "probability", "answers", "credit"]
    asked = json.loads((folder / "test.json").read_text())
    assert exact.question.tolist() == [row["question"].strip() for row in asked]
    assert exact.prediction.tolist() == [row["answer"] for row in json.loads((tmp_path / "p.txt").read_text())]
    assert exact.credit.tolist() == [row["answer"] == ours for row, ours in zip(asked, exact.prediction, strict=True)]
    assert 0 < scores["accuracy"] == round(100 * exact.credit.mean(), 2) < 100
    run = Run(seeds[0], torch.device("cpu"))
    alone = explain(run, run.examples(Dataset(folder / "test")), "table")
    assert exact.probability.tolist() == pytest.approx([one.candidates[0].probability for one in alone], abs=1e-5)

    assert (tmp_path / "p.CSV").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert sheet.question.tolist() == [text if text[0] == "w" else f"'{text}" for text in exact.question]
    assert sheet.prediction.tolist() == [f"'{text}" for text in exact.prediction]
    assert sheet.answers.map(json.loads).tolist() == [[row["answer"]] for row in asked]


def test_an_ensembles_probability_is_a_mean_and_a_test_servers_questions_have_no_credit(folder, seeds, tmp_path):
    (tmp_path / "q.csv").write_text("image,question\n1.jpg,what is it?\n")
    regionfeat.prepare_dataset(folder / "store", tmp_path / "q.csv", tmp_path / "q", parser="none", workers=0)
    for count in (1, 2):
        regionfeat.evaluate_run(seeds[:1] * count, tmp_path / "q", predictions=tmp_path / f"{count}.csv")
    one, two = (pd.read_csv(tmp_path / f"{count}.csv") for count in (1, 2))
    assert (one.equals(two), one.answers[0], one.credit.isna().all()) == (True, "[]", True)


def test_the_table_of_captions_has_each_images_references_and_cider(folder, captioners, tmp_path):
    scores = regionfeat.evaluate_run(captioners[0], folder / "captions", predictions=tmp_path / "p.parquet", java=False)
    table, store = pd.read_parquet(tmp_path / "p.parquet"), regionfeat.open_store(folder / "store")
    assert (list(table), len(table)) == (["image", "prediction", "references", "cider"], 60)
    assert 0 < scores["cider"] == round(table.cider.mean(), 2)
    for row in table.itertuples():
        assert list(row.references) == [f"{start} {store[row.image].objects[0]} here" for start in ("A", "=The")]
        assert row.cider == 0 or store[row.image].objects[0].split()[0] in row.prediction


def test_seeds_are_one_row_with_evaluates_scores(folder, seeds, cli):
    blind = trained(folder, "blind", blind=True, epochs=10, learning_rate=0.05)
    report = json.loads(cli("report", seeds[0], blind, *seeds[1:], folder / "test", "--json").stdout)
    seeing, floor = report["rows"]
    assert [(row["head"], row["settings"], row["runs"]) for row in report["rows"]] == [
        ("topdown", {"blind": False}, 3),
        ("topdown", {"blind": True}, 1),
    ]
    assert (report["examples"], seeing["trained_on"], floor["deviation"]) == (35, 5, None)
    scores = pd.json_normalize([regionfeat.evaluate_run(run, folder / "test") for run in seeds])
    mean, deviation = (pd.json_normalize(seeing[name]).iloc[0] for name in ("mean", "deviation"))
    assert set(mean.index) == set(scores.select_dtypes(float)) >= {"unseen.accuracy", f"by_answer_type.{ODD}"}
    assert deviation["accuracy"] > 0
    np.testing.assert_allclose(mean, scores[mean.index].mean())
    np.testing.assert_allclose(deviation, scores[deviation.index].std(), atol=1e-9)

    table = pd.read_csv(io.StringIO(regionfeat.format_report(report, "csv")))
    assert table[f"by_answer_type.{ODD}.mean"][0] == pytest.approx(mean[f"by_answer_type.{ODD}"], abs=1e-4)
    assert (table["accuracy.deviation"].isna().tolist(), table.examples.tolist()) == ([False, True], [35, 35])
    cell = f"{mean['accuracy']:.2f} ± {deviation['accuracy']:.2f}"
    for format, name in (
        ("text", ODD),
        ("markdown", r"=a\|b\_%\&\<i\>"),
        ("latex", r"=a\textbar{}b\_\%\&\textless{}i"),
    ):
        text = regionfeat.format_report(report, format)
        assert name in text
        assert cell in text.replace(r"$\pm$", "±")
        assert ("35 questions of test" in text, "unseen accuracy" in text, "trained on" in text) == (True,) * 3


def test_captioners_are_reported(folder, captioners):
    report = regionfeat.report_runs(captioners, folder / "captions", java=False)
    ciders = [regionfeat.evaluate_run(run, folder / "captions", java=False)["cider"] for run in captioners]
    [row] = report["rows"]
    assert ciders[0] != ciders[1]
    assert (row["mean"]["cider"], row["deviation"]["cider"]) == pytest.approx((np.mean(ciders), np.std(ciders, ddof=1)))
    assert "CIDEr-D" in regionfeat.format_report(report)


def test_other_data_another_start_and_an_early_stop_are_never_pooled(folder):
    plain = trained(folder, "plain", epochs=2)
    others = [
        trained(folder, "less", data="other", seed=1, epochs=2),
        trained(folder, "tuned", init=plain, seed=2, epochs=2),
    ]
    with stopped_at(1):
        trained(folder, "cut", seed=3, epochs=2)
    report = regionfeat.report_runs([plain, *others, folder / "cut"], folder / "test")
    assert [list(row["settings"].values()) for row in report["rows"]] == [
        ["train", "none", True],
        ["other", "none", True],
        ["train", "plain", True],
        ["train", "none", False],
    ]
    less = report["rows"][1]
    assert (less["trained_on"], less["mean"]["unseen"]["accuracy"]) == (0, less["mean"]["accuracy"])
    assert "Partial: cut: training stopped after epoch 1" in regionfeat.format_report(report)


def test_heads_own_defaults_are_not_shown(folder):
    runs = [trained(folder, head, head) for head in ("topdown-relu", "coattention")]
    assert [row["settings"] for row in regionfeat.report_runs(runs, folder / "test")["rows"]] == [{}, {}]


def test_one_run_or_one_seed_does_not_count_twice(folder, seeds, cli, tmp_path):
    result = cli("report", seeds[0], seeds[0] / ".." / "seed0", folder / "test", "--json")
    assert ("counted once" in result.stderr, json.loads(result.stdout)["rows"][0]["runs"]) == (True, 1)
    with pytest.raises(RegionfeatError, match="same settings and seed"):
        regionfeat.report_runs([seeds[0], shutil.copytree(seeds[0], tmp_path / "copy")], folder / "test")
