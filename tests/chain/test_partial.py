"""Half-done work never passes as done, and whatever is made from it says so."""

import json
import os
import shutil
from pathlib import Path

import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.data.store.writer import StoreWriter
from regionfeat.pipelines.extract import plan
from tests.builders import write_tsv, write_vqa
from tests.pipelines import jobs


@pytest.fixture
def stopped(chain, monkeypatch):
    """Runs a command that is interrupted as it comes to store its sixth image."""

    def run(*arguments):
        add, stored = StoreWriter.add_records, []

        def add_five(writer, *record):
            if len(stored) == 5:
                raise KeyboardInterrupt
            stored.append(record)
            return add(writer, *record)

        with monkeypatch.context() as patch:
            patch.setattr(StoreWriter, "add_records", add_five)
            chain(*arguments, status=130)

    return run


@pytest.fixture
def half(chain, stopped):
    stopped("import", write_tsv(Path("store.tsv"), [f"img{n}" for n in range(20)]), "--out", "half")


def test_an_unfinished_store_goes_no_further_unasked(chain, half):
    assert "--partial" in chain("export", "half", "--format", "parquet", "--out", "export", status=1)
    assert "--partial" in chain.prepare("half", chain.table(numbers=range(5)), "dataset", status=1)
    assert "half had not finished" in chain("merge", "half", "--out", "merged", status=3)
    assert not chain.facts("inspect", "merged")["finished"]
    assert not any(map(os.path.exists, ["export", "dataset"]))


def test_all_that_is_made_from_it_says_so(chain, half):
    printed = [
        chain("verify", "half"),
        chain.prepare("half", chain.table(numbers=range(5)), "dataset", "--partial"),
        chain.train("dataset", "run"),
        chain("export", "half", "--format", "tsv", "--partial", "--out", "export"),
        chain("export", "dataset", "--format", "parquet", "--out", "questions"),
        chain("import", "export", "--out", "back", status=3),
    ]
    for name in ("half", "dataset", "run"):
        chain("view", name, "--out", f"{name}.html")
        printed.append(Path(f"{name}.html").read_text())
    chain.store()
    chain.prepare("store", chain.table(), "whole")
    reports = [chain.facts("inspect", name) for name in ("half", "dataset", "run", "back")]
    reports += [chain.facts("evaluate", "run", "whole"), json.loads(Path("export/.regionfeat.json").read_text())]
    for text in printed + [report["partial"][0] for report in reports]:
        assert "a job was stopped" in text
    chain.train("whole", "whole.run")
    assert "partial" not in chain.facts("evaluate", "whole.run", "whole")


def test_questions_that_were_left_out_are_told_of_down_to_the_score(chain):
    chain.store(numbers=range(10))
    chain.prepare("store", chain.table(numbers=range(100)), "dataset", status=3)
    chain.prepare("store", chain.table(numbers=range(10)), "whole")
    assert "90 of 100 questions were left out" in chain.train("dataset", "run")
    assert "90 of 100" in chain("export", "dataset", "--format", "parquet", "--out", "export")
    assert "90 of 100" in chain.facts("evaluate", "run", "whole")["partial"][0]


def test_another_import_or_merge_does_not_finish_a_stopped_one(chain, half):
    more = write_tsv(Path("more.tsv"), ["other"], seed=1)
    assert "such as store.tsv" in chain("import", more, "--out", "half", "--source", "store.tsv", status=3)
    chain("import", more, "--out", "more", "--source", "store.tsv")
    chain("merge", "half", "--out", "merged", status=3)
    chain("merge", "more", "--out", "merged", status=3)
    chain("import", "store.tsv", "--out", "half")
    chain("merge", "half", "--out", "merged")
    assert len(regionfeat.open_store("merged")) == 21


@pytest.fixture
def extract(chain, monkeypatch):
    monkeypatch.setattr(plan, "ExtractJob", trivial.TrivialJob)
    jobs.write_images(Path("a"), 12)
    return "extract", "--weights", trivial.write_weights(Path("weights")), "--workers", 0


def test_another_extraction_does_not_finish_a_stopped_one(chain, stopped, extract):
    stopped(*extract, "a", "--out", "store")
    assert "7 files to go" in chain(*extract, jobs.write_images(Path("b"), 1), "--out", "store", status=3)
    chain(*extract, "a", "--out", "store")
    assert chain.facts("inspect", "store")["finished"]


def test_merged_parts_are_whole_only_when_all_are_there(chain, extract):
    for part in (1, 2, 3):
        chain(*extract, "a", "--part", f"{part}/3", "--out", f"part{part}")
    assert "such as 3/3" in chain("merge", "part1", "part2", "--out", "two", status=3)
    chain("export", "two", "--format", "parquet", "--out", "export", status=1)
    chain("merge", "two", "part3", "--out", "all")
    chain("merge", "part3", "--out", "two")


@pytest.mark.parametrize(
    ("format", "name"), [("parquet", "part-00003.parquet"), ("tsv", "part-00001.tsv"), ("npz", "img7.npz")]
)
def test_an_export_that_lacks_a_file_imports_as_partial(chain, format, name):
    chain.store()
    chain("export", "store", "--format", format, "--shard-size", 5, "--out", "export")
    shutil.move(Path("export", name), name)
    assert f"lacks {name}" in chain("import", "export", "--out", "back", status=3)
    assert not chain.facts("inspect", "back")["finished"]
    shutil.move(name, "export")
    chain("import", "export", "--out", "back")


def test_parquet_files_know_their_count_without_the_hidden_files(chain):
    chain.store()
    chain("export", "store", "--format", "parquet", "--shard-size", 5, "--out", "export")
    shutil.copytree("export", "copy", ignore=shutil.ignore_patterns(".*", "part-00003*"))
    assert "lacks part 3" in chain("import", "copy", "--out", "back", status=3)
    chain("import", "copy/part-00000.parquet", "--out", "one")


def test_an_empty_feature_file_among_others_is_named(chain):
    write_tsv(Path("parts/f.tsv.0"), "ab")
    Path("parts/f.tsv.1").touch()
    assert "f.tsv.1: it is empty" in chain("import", "parts", "--out", "store", status=3)
    assert not chain.facts("inspect", "store")["finished"]
    Path("parts/f.tsv.1").unlink()
    chain("import", "parts", "--out", "store")


@pytest.mark.parametrize("content", ["", "<html>503</html>", "404: Not Found", "{}", '{"error": "503"}', None])
def test_no_part_of_gqa_is_skipped(chain, content):
    chain("import", write_tsv(Path("f.tsv"), ["1"]), "--out", "store")
    Path("gqa").mkdir()
    parts = [Path(f"gqa/train_all_questions_{n}.json") for n in range(3)]
    for number, part in enumerate(parts):
        part.write_text(json.dumps({number: {"imageId": "1", "question": "What?", "answer": "a"}}))
    parts[1].unlink() if content is None else parts[1].write_text(content)
    assert parts[1].name in chain.prepare("store", "gqa", "dataset", status=1)
    assert parts[1].name in chain.prepare("store", parts[0], "dataset", *parts[1:], status=1)
    assert "2 questions" in chain.prepare("store", parts[0], "dataset", parts[2])


def test_vqas_questions_are_not_prepared_without_their_failed_download_of_answers(chain):
    chain("import", write_tsv(Path("f.tsv"), ["1"]), "--out", "store")
    next(write_vqa(Path("vqa"), [(1, "What?", ["a"] * 10)]).glob("*annotations.json")).write_text("<html>")
    assert "download it again" in chain.prepare("store", "vqa", "dataset", status=1)


@pytest.mark.parametrize("table", ["examples", "images"])
def test_prepare_mends_its_own_damaged_part(chain, table):
    chain.store()
    chain.prepare("store", chain.table(), "dataset")
    os.truncate(f"dataset/{table}/part-00000.parquet", 100)
    chain.prepare("store", "q.csv", "dataset")
    chain("verify", "dataset")


def test_a_stopped_extraction_is_finished_by_its_images_wherever_they_are_now(chain, stopped, extract):
    stopped(*extract, "a", "--out", "store")
    Path("moved").mkdir()
    shutil.move("a", "moved")
    chain(*extract, jobs.write_images(Path("b"), 1), "--out", "store", status=3)
    chain(*extract, "moved/a", "--out", "store")


def test_a_whole_copy_of_an_export_finishes_the_import_of_a_broken_one(chain):
    chain.store()
    chain("export", "store", "--format", "tsv", "--shard-size", 5, "--out", "whole")
    shutil.copytree("whole", "broken", ignore=shutil.ignore_patterns("part-00001*"))
    shutil.copytree("broken", "bare", ignore=shutil.ignore_patterns(".*"))
    assert "lacks part 1" in chain("import", "bare", "--out", "other", status=3)
    chain("import", "broken", "--out", "back", status=3)
    parts = sorted(Path("whole").glob("*.tsv"))
    Path("whole/joined.tsv").write_bytes(b"".join(map(Path.read_bytes, parts)))
    for part in parts:
        part.unlink()
    chain("import", "whole", "--out", "back")


def test_the_export_of_one_part_says_so(chain, extract):
    chain(*extract, "a", "--part", "1/2", "--out", "part")
    assert "1 of the 2 parts" in chain("export", "part", "--format", "parquet", "--out", "export")
