"""The commands, on URLs."""

import json
import os

import pytest
from safetensors.numpy import load_file

import regionfeat
from regionfeat.data.io.locations import location
from regionfeat.extract.weights.finding import find_weights
from tests.builders import colour_questions, make_store, visible_files, write_cocoqa, write_tsv


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        result = cli(*arguments)
        assert result.exit_code == status, result.output
        return result.output

    return command


def test_importing_merging_and_looking(run, bucket, bucket_server, tmp_path):
    tsv, first, second = write_tsv(tmp_path / "features.tsv", range(6)), f"{bucket}/a/first", f"{bucket}/second/"
    said = run("import", tsv, "--out", first, "--shard-size", 2)
    assert said == f"{first}: 6 imported\n"
    assert "6 already stored" in run("import", tsv, "--out", first)
    said += run("merge", first, "--out", second) + run("merge", second, "--out", "local")
    assert json.loads(run("compare", first, "local", "--json"))["same_percent"] == 100
    facts = json.loads(run("inspect", second, "--json"))
    assert (facts["images"], facts["shards"], facts["finished"]) == (6, 1, True)
    run("view", first, "--out", "page.html")
    written = [(location(bucket) / name).read_bytes() for name in location(bucket).sizes()]
    for content in (said.encode(), (tmp_path / "page.html").read_bytes(), *written):
        assert bucket_server.secret.encode() not in content
        assert bucket_server.key.encode() not in content


def test_training_from_a_bucket_is_training_from_a_disk(run, bucket, store, records, tmp_path):
    questions = write_cocoqa(tmp_path / "train", colour_questions(records))
    local, results = make_store(tmp_path / "store", records), []
    for number, (source, dataset) in enumerate([(local, "local"), (store, "mixed"), (store, f"{bucket}/dataset")]):
        run("prepare", source, questions, "--out", dataset, "--parser", "none")
        assert json.loads(run("inspect", dataset, "--json"))["store"] == str(source)
        run("train", dataset, "--head", "topdown-relu", "--out", number, "--epochs", 1, "--set", "width=8")
        weights = {name: array.tobytes() for name, array in load_file(f"{number}/best.safetensors").items()}
        results.append((weights, json.loads(run("evaluate", number, dataset, "--json"))["accuracy"]))
    assert results[0] == results[1] == results[2]
    run("prepare", store, questions, "--out", dataset, "--parser", "none", "--overwrite")
    run("view", number, "--out", "run.html")  # which finds its dataset by itself


@pytest.mark.parametrize("format", ["parquet", "npz", "mmf-lmdb", "scene-graphs"])
def test_an_export_to_a_bucket_is_that_to_a_disk(bucket, store, tmp_path, format):
    out = location(bucket) / "export"
    regionfeat.export(store, "tsv", out)
    regionfeat.export(store, format, out, overwrite=True)
    regionfeat.export(store, format, tmp_path)
    uploaded = {name: size for name, size in out.sizes().items() if not name.startswith(".")}
    assert uploaded == {name: len(content) for name, content in visible_files(tmp_path).items()}
    assert regionfeat.export(store, format, out).already_written == 12


def test_weights_are_fetched_once_for_each_version(bucket, requests):
    folder = location(bucket) / "weights"
    for name in ("pytorch_model.bin", "objects_vocab.txt", "attributes_vocab.txt"):
        (folder / name).write_bytes(b"cat\n")
    first = find_weights(str(folder))
    assert (first.source, first.labels.objects) == (str(folder), ("cat",))
    requests.clear()
    assert find_weights(f"{folder}/pytorch_model.bin").checkpoint == first.checkpoint
    assert "get_object" not in dict(requests)
    (folder / "pytorch_model.bin").write_bytes(b"dog\n")
    assert find_weights(str(folder)).checkpoint.read_bytes() == b"dog\n"
    assert not first.checkpoint.exists()


def test_what_must_be_local_refuses_a_url(run, bucket):
    for command in (
        "train dataset --head topdown --out",
        "train-relations annotations --out",
        "train-detector images annotations --out",
        "evaluate run dataset --predictions",
        "view store --out",
        "download --out",
        "demo --out",
        "import --out store",
        "prepare store --out dataset",
    ):
        [line] = run(*command.split(), f"{bucket}/x", status=2).splitlines()
        assert "must be on this machine" in line
    assert os.listdir() == []
