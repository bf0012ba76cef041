"""`--overwrite` loses nothing that it need not, damage is noticed, and absurd input is refused in a line."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.pipelines.extract import plan
from tests.builders import files_in, make_regions, make_store, write_tsv
from tests.pipelines import jobs
from tests.relation_builders import write_vrd


def test_overwriting_spares_the_users_own_files(chain):
    chain.whole()
    chain("export", "store", "--format", "tsv", "--out", "export")
    names = [
        "store/shards/my.lmdb",
        "store/journal/my.parquet",
        "dataset/images/holiday.jpg",
        "dataset/examples/part-notes.parquet",
        "run/tensorboard/plot.png",
        "export/part-of-mine.tsv",
    ]
    for path in map(Path, names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    chain("import", "store.tsv", "--out", "store", "--overwrite")
    chain.prepare("store", chain.table(numbers=range(12)), "dataset", "--overwrite")
    chain.train("dataset", "run", "--overwrite")
    chain("export", "store", "--format", "npz", "--out", "export", "--overwrite")
    assert [Path(name).read_text() for name in names] == ["mine"] * len(names)
    assert chain.facts("evaluate", "run", "dataset")["examples"] == 12
    assert not Path("export/part-00000.tsv").exists()
    assert "20 imported" in chain("import", "export/img0.npz", *Path("export").glob("*.npz"), "--out", "back")


@pytest.mark.parametrize("workers", [0, 1])
def test_extract_replaces_a_store_only_once_it_has_an_image(chain, monkeypatch, workers):
    monkeypatch.setattr(plan, "ExtractJob", jobs.ScriptedJob)
    chain.store()
    before, images = files_in(Path("store")), jobs.write_images(Path("images"), 9, "bad")
    command = ["extract", images, "--weights", trivial.write_weights(Path("w")), "--workers", workers, "--out", "store"]
    assert "no image could be extracted" in chain(*command, "--overwrite", status=1)
    assert files_in(Path("store")) == before
    for number in (3, 8):
        (images / f"{number:05}.jpg").write_text("")
    assert "2 extracted, 7 failed" in chain(*command, "--overwrite", status=3)
    assert list(regionfeat.open_store("store")) == ["images/00003.jpg", "images/00008.jpg"]
    assert chain.facts("inspect", "store")["finished"]


def test_other_jobs_that_fail_leave_what_they_were_to_replace(chain):
    chain.whole()
    chain("merge", "store", "--out", "merged")
    chain("export", "store", "--format", "parquet", "--out", "export")
    before = [files_in(Path(name)) for name in ("run", "merged", "export")]
    assert "not finite" in chain.train(
        "dataset", "run", "--overwrite", "--batch-size", 2, "--set", "learning_rate=1e37", status=1
    )
    shard = next(Path("store/shards").iterdir())
    shard.write_bytes(bytes(shard.stat().st_size))
    chain("merge", "store", "--out", "merged", "--overwrite", status=1)
    chain("export", "store", "--format", "tsv", "--out", "export", "--overwrite", status=1)
    assert [files_in(Path(name)) for name in ("run", "merged", "export")] == before


def test_relations_stop_at_a_loss_that_is_not_finite_and_keep_the_old_run(chain, monkeypatch):
    command = ["train-relations", write_vrd(Path(), "train", 20, 0), "--epochs", 1, "--out", "run", "--vectors"]
    chain(*command, "none")
    before = files_in(Path("run"))
    monkeypatch.setattr("regionfeat.train.relations.task._LEARNING_RATE", 1e30)
    assert "not finite" in chain(*command, "none", "--overwrite", status=1)
    assert files_in(Path("run")) == before
    chain("verify", "run")
    Path("run/best.safetensors").write_bytes(b"")
    chain("verify", "run", status=1)


def reverse(key):
    def change(content):
        vocabulary = json.loads(content)
        return json.dumps(vocabulary | {key: vocabulary[key][::-1]}).encode()

    return change


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("best.safetensors", lambda content: content[:-4096] + bytes(4096)),
        ("best.safetensors", lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]),
        ("vocabulary.json", reverse("answers")),
        ("vocabulary.json", reverse("words")),
        ("manifest.json", lambda content: content.replace(b'"most_words": 14', b'"most_words": 1')),
        ("metrics.jsonl", lambda content: content[:-9]),
        ("photos.parquet", lambda content: content[:-9]),
    ],
)
def test_a_damaged_run_is_named_by_evaluate_and_by_verify(chain, name, change):
    chain.whole()
    assert "intact" in chain("verify", "run")
    Path("run", name).write_bytes(change(Path("run", name).read_bytes()))
    assert name in chain("evaluate", "run", "dataset", status=1)
    assert name in chain("verify", "run", status=1)


def test_the_same_train_mends_cut_metrics(chain):
    chain.whole()
    os.truncate("run/metrics.jsonl", 20)
    chain.train("dataset", "run")
    assert chain.facts("inspect", "run")["finished"]


def test_a_store_that_has_lost_its_index_and_shards_is_not_an_empty_one(chain):
    chain.store()
    shutil.rmtree("store/shards")
    Path("store/index.parquet").unlink()
    for command in (["verify", "store"], ["inspect", "store"], ["import", "store.tsv", "--out", "store"]):
        assert "index.parquet is missing" in chain(*command, status=1)
    assert "20 imported" in chain("import", "store.tsv", "--out", "store", "--overwrite")


@pytest.mark.parametrize(("out", "status"), [("s3://key:secret@bucket/x", 2), ("loop", 1), ("loop/inside", 1)])
def test_an_output_that_is_no_local_place_is_refused_by_every_command(chain, out, status):
    chain.whole()
    os.symlink("loop", "loop")
    before = sorted(os.listdir())
    for command in (
        "extract q.csv --out",
        "import store.tsv --out",
        "merge store --out",
        "export store --format tsv --out",
        "prepare store q.csv --parser none --out",
        "train dataset --head topdown --out",
        "train-relations q.csv --out",
        "evaluate run dataset --predictions",
        "view store --out",
        "download --out",
    ):
        assert len(chain(*command.split(), out, status=status).splitlines()) == 1
    assert sorted(os.listdir()) == before


DEEP = "[" * 1_000_000 + "]" * 1_000_000


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("q.jsonl", f'{{"image": "img1", "question": "q", "x": {DEEP}}}', "nested too deeply"),
        ("a_questions.json", f'{{"1": {{"imageId": "1", "question": "q", "x": {DEEP}}}}}', "nested too deeply"),
        ("q.jsonl", f'{{"image": "img1", "question": "q", "answer": {"9" * 5000}}}', "number that is too long"),
        ("q.csv", f"image,question,answer\n{'9' * 5000},q,a", "2,000 characters"),
        ("q.jsonl", json.dumps({"image": "img1", "question": "q", "answer": list(range(80_000))}), "1,000 answers"),
    ],
    ids=["deep lines", "deep document", "long number", "long id", "many answers"],
)
def test_absurd_annotations_are_refused_by_their_cause(chain, name, text, cause):
    chain.store()
    Path(name).write_text(text)
    assert cause in chain.prepare("store", name, "dataset", status=1)


@pytest.mark.parametrize(
    "setting", ["width=100000000", "most_words=10000000000", "together=" + "9" * 20, "seed=" + "9" * 5000]
)
def test_giant_settings_are_refused(chain, setting):
    assert setting.partition("=")[0] in chain.train("dataset", "run", "--set", setting, status=2)


def test_a_deep_config_is_refused(chain):
    Path("deep.toml").write_text(f"a = {DEEP}")
    assert "nested too deeply" in chain.train("dataset", "run", "--config", "deep.toml", status=2)


def test_lmdb_files_are_written_and_grow_within_a_limited_address_space(chain):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (64 << 30, 64 << 30))

    write_tsv(Path("f.tsv"), map(str, range(30)), width=100_000)  # twice a map's first size
    for command in ("import f.tsv --out store", "export store --format mmf-lmdb --out mmf", "import mmf --out back"):
        subprocess.run([sys.executable, "-m", "regionfeat", *command.split()], preexec_fn=limit, check=True)
    assert jobs.contents("back") == jobs.contents("store")
    assert len(regionfeat.open_store("back")) == 30


def test_an_import_whose_rows_do_not_fit_its_labels_replaces_nothing(chain):
    make_store(Path("source"), [make_regions(str(n), n, count=6) for n in range(3)])
    chain("export", "source", "--format", "lxmert-tsv", "--out", "export")
    chain.store()
    Path("objects_vocab.txt").write_text("only")
    assert "only 1 names" in chain("import", "export", "--labels", ".", "--out", "store", "--overwrite", status=1)
    assert len(regionfeat.open_store("store")) == 20


@pytest.mark.parametrize("step", ["unlink", "replace"])
def test_a_replacement_that_is_interrupted_is_finished_by_the_next_job(chain, monkeypatch, step):
    chain.store("old", range(5))
    chain.store("new", range(5, 9), seed=1)
    real = getattr(Path, step)

    def interrupt_at_a_shard(path, *arguments, **options):
        real(path, *arguments, **options)
        if path.suffix == ".lmdb":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, interrupt_at_a_shard)
        chain("merge", "new", "--out", "old", "--overwrite", status=130)
    assert "is being replaced" in chain("inspect", "old", status=1)
    assert "4 already stored" in chain("merge", "new", "--out", "old")
    assert jobs.contents("old") == jobs.contents("new")
