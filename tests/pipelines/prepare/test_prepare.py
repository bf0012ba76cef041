import itertools
import json
import shutil

import pytest

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.pipelines.prepare import parts
from tests.builders import add_to_store, coco_name, make_regions, make_store, write_cocoqa, write_vqa

ROWS = [
    (2, "Where's the red cat sitting?", "mat", 3),
    (1, "how many dogs are there", "two", 1),
    (0, "where's the red cat sitting", "bed", 3),
    (0, "?", "no", 0),
]


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "work/store", [make_regions(coco_name(number), number) for number in range(4)])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "work/dataset"


@pytest.fixture
def prepare(cli, store, out, tmp_path):
    folder = write_cocoqa(tmp_path / "train", ROWS)
    return lambda *flags, source=folder: cli("prepare", store, source, "--out", out, "--parser", "none", *flags)


def test_trees_hyperedges_and_vectors(prepare, out, store, spacy_model):
    assert prepare("--parser", spacy_model, "--walks", 8).exit_code == 0
    dataset = regionfeat.open_dataset(out)
    rows = dataset.examples().to_pylist()
    assert [(row["image"], row["text"], row["answers"]) for row in rows] == [
        (coco_name(image), text, [answer]) for image, text, answer, _ in ROWS
    ]
    first = rows[0]
    assert first["words"] == ["where", "'s", "the", "red", "cat", "sitting"]
    assert (first["heads"][3], first["dependencies"][3]) == (4, "amod")
    for row in rows[:3]:
        assert row["dependencies"].count("ROOT") == 1
        assert len(row["hyperedges"]) == 8
        assert all(row["heads"][b] == a for walk in row["hyperedges"] for a, b in itertools.pairwise(walk))
    assert rows[3]["words"] == rows[3]["hyperedges"] == []

    for image in dataset.images().to_pylist():
        graph = regionfeat.open_store(store)[image["image"]].scene_graph
        assert image["nodes"][: len(graph.objects)] == [thing.name for thing in graph.objects]
        assert all([a, b] in image["edges"] for walk in image["hyperedges"] for a, b in itertools.pairwise(walk))
    words, vectors = dataset.word_vectors()
    assert {"sitting", "traffic", "light", "left"} <= set(words)
    assert vectors.shape == (len(words), 300)


def test_missing_images_are_reported_first_and_left_out(prepare, tmp_path, out):
    result = prepare(source=write_vqa(tmp_path / "vqa", [(1, "Is it?", ["no"] * 10), (77, "Why?", ["so"] * 10)]))
    assert result.exit_code == 3
    assert result.stderr.splitlines()[0].endswith("1 of 2 questions, whose 1 images are not in the store: 77")
    assert len(regionfeat.open_dataset(out)) == 1


def test_no_image_at_all_is_an_error(prepare, tmp_path, out):
    result = prepare(source=write_vqa(tmp_path / "vqa", [(77, "Why?", None)]))
    assert (result.exit_code, coco_name(0) in result.stderr, out.exists()) == (1, True, False)


def test_a_rerun_writes_only_missing_parts(prepare, out, monkeypatch):
    monkeypatch.setattr(parts, "_PART_ROWS", 2)
    prepare()
    whole = regionfeat.open_dataset(out).examples()
    kept, lost = sorted((out / "examples").iterdir())
    lost.unlink()
    written = kept.stat().st_mtime_ns
    assert prepare().exit_code == 0
    assert kept.stat().st_mtime_ns == written
    assert regionfeat.open_dataset(out).examples() == whole


def test_other_settings_are_refused_until_overwritten(cli, prepare, out):
    prepare()
    assert "walks is 5, not 32" in prepare("--walks", 5).stderr
    assert prepare("--walks", 5, "--overwrite").exit_code == 0
    assert json.loads(cli("inspect", out, "--json").stdout)["walks"] == 5


def test_blank_answers_and_answers_that_would_merge_are_reported(prepare, tmp_path):
    rows = "".join(f"{coco_name(0)},Grade?,{answer}\n" for answer in ("B+", "B-", ""))
    (tmp_path / "q.csv").write_text(f"image,question,answer\n{rows}")
    messages = prepare("--match", "vqa", source=tmp_path / "q.csv").stderr
    assert "line 4: there is no answer" in messages
    assert "B+ and B-" in messages


def test_a_missing_parser_says_how_to_go_on(prepare):
    assert "--parser none" in prepare("--parser", "xx_absent").stderr


def test_glove_vectors_need_no_parser(prepare, out, tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 2 3\nzebra 4 5 6\n")
    prepare("--vectors", tmp_path / "glove.txt")
    words, vectors = regionfeat.open_dataset(out).word_vectors()
    assert (words, vectors.tolist()) == (["cat"], [[1, 2, 3]])


def test_a_dataset_moves_with_its_store_and_notices_change(prepare, tmp_path):
    prepare()
    moved = shutil.move(tmp_path / "work", tmp_path / "moved")
    add_to_store(moved / "store", [make_regions(coco_name(3), seed=50), make_regions("other.jpg")])
    assert len(regionfeat.open_dataset(moved / "dataset").store) == 5
    add_to_store(moved / "store", [make_regions(coco_name(1), seed=50)])
    with pytest.raises(RegionfeatError, match=f"stale.*{coco_name(1)}"):
        _ = regionfeat.open_dataset(moved / "dataset").store
    shutil.rmtree(moved / "store")
    with pytest.raises(RegionfeatError, match="needs its store"):
        _ = regionfeat.open_dataset(moved / "dataset").store


def test_tables_from_data_frames(prepare, out, tmp_path):
    rows = [{"image_id": 9, "image": coco_name(0), "question": "Why?", "answer": a} for a in (2.0, float("nan"))]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert prepare(source=tmp_path / "q.jsonl").exit_code == 3
    assert regionfeat.open_dataset(out).examples()["answers"].to_pylist() == [["2"]]
    assert "1 of the annotations' records were left out" in regionfeat.open_dataset(out).gaps[0]
    (tmp_path / "q.jsonl").write_text(json.dumps({**rows[0], "question": "what \ud83d"}))
    assert "half of a character" in prepare(source=tmp_path / "q.jsonl").stderr


def test_visual_genome_photos_that_are_cocos_are_excluded_once_and_for_all(cli, prepare, out, store, tmp_path):
    prepare()
    genome = make_store(tmp_path / "genome", [make_regions(f"{number}.jpg", 10 + number) for number in (1, 2)])
    images = [{"image_id": 1.0, "coco_id": 2.0}, {"image_id": 2.0, "coco_id": None}]
    entries = [{"id": n, "qas": [{"qa_id": n, "question": "Why?", "answer": "So."}]} for n in (1.0, 2.0)]
    (tmp_path / "image_data.json").write_text(json.dumps(images))
    (tmp_path / "qa.json").write_text(json.dumps(entries))
    report = regionfeat.prepare_dataset(genome, tmp_path / "qa.json", tmp_path / "rest", parser="none", exclude=out)
    assert (report.examples, report.excluded) == (1, 1)
    assert "0 more are excluded" in prepare("--exclude", tmp_path / "rest").stdout
