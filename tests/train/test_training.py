import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.run_files import read_metrics
from regionfeat.train.answering.objective import AnsweringObjective
from regionfeat.train.heads import HEADS
from regionfeat.train.inputs.split import split_examples
from regionfeat.train.settings import Settings
from tests.builders import coco_name, make_regions, make_store, write_cocoqa, write_vqa
from tests.train.runs import same_weights, stopped_at, watched_steps

QUICK = {"width": 16, "epochs": 3}


def train(colours, out, **settings):
    return regionfeat.train_head(colours / "train", "topdown", out, settings=QUICK | settings)


@pytest.fixture(scope="module")
def run(colours, tmp_path_factory):
    train(colours, out := tmp_path_factory.mktemp("runs") / "run")
    return out


def test_attention_is_learned_and_blind_stays_at_chance(cli, colours, tmp_path):
    scores = {}
    for name, flags in (("seeing", ["--epochs", 12]), ("blind", ["--blind", "--epochs", 2])):
        trained = cli(
            "train", colours / "train", "--head", "topdown", "--out", tmp_path / name, "--set", "width=64", *flags
        )
        assert trained.exit_code == 0
        scores[name] = json.loads(cli("evaluate", tmp_path / name, colours / "test", "--json").stdout)
    assert scores["seeing"]["examples"] == len(regionfeat.open_dataset(colours / "test"))
    assert scores["seeing"]["accuracy"] > 90
    assert scores["blind"]["accuracy"] < 45


@pytest.mark.parametrize("steps", [5, 35])
def test_a_run_stopped_within_an_epoch_ends_as_an_unbroken_one(colours, run, tmp_path, steps):
    with stopped_at(steps):
        train(colours, tmp_path / "run")
    assert not regionfeat.describe(tmp_path / "run")["finished"]
    with watched_steps() as taken:
        train(colours, tmp_path / "run")
    assert taken[0] == steps
    assert regionfeat.describe(tmp_path / "run")["finished"]
    assert same_weights(run, tmp_path / "run")
    assert [epoch.loss for epoch in read_metrics(run)] == [epoch.loss for epoch in read_metrics(tmp_path / "run")]


def test_another_seed_gives_other_weights_and_leaves_the_callers_generator_alone(colours, run, tmp_path):
    before = torch.get_rng_state()
    train(colours, tmp_path / "run", seed=1)
    assert not same_weights(run, tmp_path / "run")
    assert torch.equal(before, torch.get_rng_state())


def test_a_finished_run_is_kept(colours, run):
    written = (run / "best.safetensors").stat().st_mtime_ns
    assert train(colours, run).epochs == 3
    with pytest.raises(RegionfeatError, match="For more epochs, pass --init"):
        train(colours, run, epochs=4)
    with pytest.raises(RegionfeatError, match="epochs is 2, not 3"):
        train(colours, run, epochs=2)
    assert (run / "best.safetensors").stat().st_mtime_ns == written


@pytest.mark.parametrize("settings", [{}, {"blind": True}])
def test_a_run_kept_without_its_last_checkpoint_is_not_trained_over(colours, run, tmp_path, settings):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("last.*"))
    with pytest.raises(RegionfeatError, match="--overwrite"):
        train(colours, tmp_path / "run", **settings)


def test_the_best_checkpoint_is_the_one_evaluated(colours, tmp_path):
    out, val = tmp_path / "run", colours / "test"
    report = regionfeat.train_head(colours / "train", "topdown", out, val=val, settings=QUICK)
    assert report.val_accuracy == max(epoch.val_accuracy for epoch in read_metrics(out))
    assert regionfeat.evaluate_run(out, val)["accuracy"] == report.val_accuracy


def test_a_flat_score_uses_up_patience(colours, tmp_path):
    assert train(colours, tmp_path / "run", epochs=6, learning_rate=0, decay="constant", patience=1).epochs == 2


def test_the_spelling_of_the_answer_list_does_not_change_a_vqa_score(colours, tmp_path):
    questions = write_vqa(tmp_path / "vqa", [(n, "How many?", ["2"] * 10) for n in range(20)])
    regionfeat.prepare_dataset(colours / "store", questions, dataset := tmp_path / "dataset", parser="none")
    (tmp_path / "answers.txt").write_text("Two.\n")
    out = tmp_path / "run"
    report = regionfeat.train_head(dataset, "topdown", out, answers=tmp_path / "answers.txt", settings=QUICK)
    assert report.val_accuracy == regionfeat.evaluate_run(out, dataset)["accuracy"] == 100


def test_validation_counts_only_balanced_gqa_questions(tmp_path):
    store = make_store(tmp_path / "store", [make_regions(f"{n}.jpg", n) for n in range(4)])
    records = {n: {"imageId": n, "question": "Is it?", "answer": "no", "isBalanced": n > 0} for n in range(4)}
    (tmp_path / "val_all_questions.json").write_text(json.dumps(records))
    regionfeat.prepare_dataset(store, tmp_path / "val_all_questions.json", tmp_path / "dataset", parser="none")
    datasets = [regionfeat.open_dataset(tmp_path / "dataset")]
    data = AnsweringObjective.read(split_examples(datasets, datasets, Settings(), 2, set()), [], Settings())
    assert (len(data.training), len(data.validation)) == (4, 3)


def test_no_holdout_trains_on_everything(colours, run, tmp_path):
    assert train(colours, tmp_path / "run", holdout=0, batch_size=100).val_accuracy is None
    questions = len(regionfeat.open_dataset(colours / "train"))
    assert regionfeat.describe(tmp_path / "run")["schedule"]["steps_per_epoch"] == np.ceil(questions / 100)


def test_copies_of_a_photo_are_held_out_together(tmp_path):
    make_store(tmp_path / "store", [make_regions(coco_name(n), seed=n % 10) for n in range(200)])
    questions = write_cocoqa(tmp_path / "questions", [(n, "what is it", f"photo {n % 10}", 0) for n in range(200)])
    regionfeat.prepare_dataset(tmp_path / "store", questions, tmp_path / "dataset", parser="none")
    split = split_examples([regionfeat.open_dataset(tmp_path / "dataset")], [], Settings(), 2, set())
    data = AnsweringObjective.read(split, [], Settings())
    assert (
        len(data.training),
        len(data.validation),
        len(data.references["answers"].combine_chunks().flatten().unique()),
    ) == (
        180,
        20,
        1,
    )


@pytest.mark.parametrize("fingerprint", ["test", "other"])
def test_another_store_serves_only_with_the_same_fingerprint(colours, run, tmp_path, fingerprint):
    make_store(tmp_path / "store", [make_regions(coco_name(n), n) for n in range(600, 700)], fingerprint=fingerprint)
    regionfeat.prepare_dataset(tmp_path / "store", colours / "cocoqa/test", tmp_path / "test", parser="none")
    if fingerprint == "test":
        assert regionfeat.evaluate_run(run, tmp_path / "test") == regionfeat.evaluate_run(run, colours / "test")
    else:
        with pytest.raises(RegionfeatError, match="detector is other, not test"):
            regionfeat.evaluate_run(run, tmp_path / "test")


def test_a_damaged_checkpoint_is_named(colours, run, tmp_path):
    best = shutil.copytree(run, tmp_path / "run") / "best.safetensors"
    best.write_bytes(best.read_bytes()[:-10])
    with pytest.raises(RegionfeatError, match=r"best\.safetensors fails its checksum"):
        regionfeat.evaluate_run(tmp_path / "run", colours / "test")


def test_a_diverging_run_stops(colours, tmp_path):
    with pytest.raises(RegionfeatError, match="not finite"):
        train(colours, tmp_path / "run", learning_rate=1e37)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("widht=8", "batch_size, blind"), ("width=wide", "whole number"), ("holdout=1", "under 1")],
)
def test_bad_settings_are_a_wrong_call(cli, colours, tmp_path, setting, message):
    result = cli("train", colours / "train", "--head", "topdown", "--out", tmp_path / "run", "--set", setting)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_the_schedule_is_the_recipes_on_large_data_and_adapts_to_small():
    large, small, tiny = (Settings().recipe_for(questions) for questions in (443_757, 4000, 100))
    assert (large, small) == (Settings.recipe, Settings.small_data_recipe)
    assert tiny.epochs * np.ceil(100 / tiny.batch_size) >= 400


@pytest.mark.parametrize("head", HEADS)
def test_every_head_learns_in_mixed_precision_and_runs_blind(colours, tmp_path, head):
    for name, settings in (("seeing", {"epochs": 2, "precision": "bf16"}), ("blind", {"epochs": 1, "blind": True})):
        regionfeat.train_head(colours / "train", head, tmp_path / name, settings={"width": 16, **settings})
        assert regionfeat.evaluate_run(tmp_path / name, colours / "test")["blind"] == (name == "blind")
    first, second = read_metrics(tmp_path / "seeing")
    assert second.loss < first.loss


def test_han_answers_from_symbols_alone_and_refuses_other_walks(colours, tmp_path, spacy_model):
    out = tmp_path / "run"
    regionfeat.train_head(colours / "train", "han", out, settings={"width": 64, "visual": False})
    scores = regionfeat.evaluate_run(out, colours / "test")
    assert (scores["accuracy"] > 50, scores["scene_graphs"]) == (True, "geometric")
    for options, message in (({"walk_length": 1}, "walk_length is 1, not 3"), ({"parser": "none"}, "dependency trees")):
        regionfeat.prepare_dataset(
            colours / "store", colours / "cocoqa/test", tmp_path / "d", overwrite=True, **options
        )
        with pytest.raises(RegionfeatError, match=message):
            regionfeat.evaluate_run(out, tmp_path / "d")


def test_options_override_a_config_file(cli, colours, tmp_path):
    (tmp_path / "run.toml").write_text("width = 8\nepochs = 5\nlearning_rate = 0.01\nblind = true\n")
    flags = ["--config", tmp_path / "run.toml", "--epochs", 1, "--set", "width=4"]
    assert cli("train", colours / "train", "--head", "topdown", "--out", tmp_path / "run", *flags).exit_code == 0
    settings = regionfeat.describe(tmp_path / "run")["settings"]
    assert [settings[name] for name in ("width", "epochs", "learning_rate", "blind")] == [4, 1, 0.01, True]


def test_tensorboard_reads_the_curves(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logged = events.EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([epoch.loss for epoch in read_metrics(run)])


def test_the_docs_examples_of_a_new_head_and_of_attention_maps_run(colours, tmp_path, monkeypatch):
    maps, head = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/heads.md").read_text(), re.DOTALL
    )
    names = {}
    exec(head, names)
    monkeypatch.setitem(HEADS, "mean", names["BoxHead"])
    monkeypatch.chdir(tmp_path)
    regionfeat.train_head(colours / "train", "mean", "topdown.run", settings={"epochs": 1})
    Path("test.dataset").symlink_to(colours / "test")
    exec(maps, names)
    assert names["attention"].sum(dim=1).tolist() == pytest.approx([1] * len(names["rows"]))
