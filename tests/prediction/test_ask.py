import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

import regionfeat
from regionfeat.data.manifests.folders import RUN
from regionfeat.extract.model import RegionModel
from regionfeat.train.heads import HEADS
from regionfeat.train.run import Run
from tests.builders import write_captions, write_table
from tests.train.runs import send

QUESTIONS = ["What's the COLOUR of the big round thing, on the left?", "Is it red?"]
SETTINGS = {"epochs": 1, "width": 16, "holdout": 0, "most_words": 8, "regions": 5}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, pictures, detr_weights, spacy_model):
    """Extracted and prepared with no setting at its default. The first photo shows things that DETR knows."""
    import skimage.data

    folder = tmp_path_factory.mktemp("asking")
    Image.fromarray(skimage.data.coffee()).save(folder / "<script>.jpg")
    photos = [folder / "<script>.jpg", *pictures[:2]]
    regionfeat.extract_images(photos, folder / "store", weights=detr_weights, size=160, regions="6-9", device="cpu")
    rows = [(photo.name, question) for photo in photos for question in QUESTIONS]
    lines = (json.dumps({"image": image, "question": text, "answer": f"a{n}"}) for n, (image, text) in enumerate(rows))
    (folder / "questions.jsonl").write_text("\n".join(lines))
    regionfeat.prepare_dataset(folder / "store", folder / "questions.jsonl", folder / "dataset", walks=7, walk_length=2)
    assert regionfeat.open_store(folder / "store")["<script>.jpg"].relations
    return folder / "dataset"


@pytest.fixture(scope="module")
def photo(dataset):
    return dataset.parent / "<script>.jpg"


@pytest.fixture(scope="module")
def han(dataset):
    regionfeat.train_head(dataset, "han", dataset.parent / "han", settings=SETTINGS)
    return dataset.parent / "han"


def altered(run, copy, section, **changes):
    manifest = RUN.read_manifest(shutil.copytree(run, copy))
    RUN.write_manifest(copy, replace(manifest, **{section: replace(getattr(manifest, section), **changes)}))
    return copy


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        *((head, {}) for head in HEADS),
        ("topdown", {"blind": True}),
        ("han", {"blind": True}),
        ("han", {"visual": False, "message_passing": True}),
    ],
    ids=str,
)
def test_ask_agrees_with_the_prediction_from_the_stored_record(dataset, photo, tmp_path, head, settings):
    regionfeat.train_head(dataset, head, tmp_path / "run", settings=SETTINGS | settings)
    regionfeat.evaluate_run(tmp_path / "run", dataset, predictions=tmp_path / "answers.json", device="cpu")
    run = Run(tmp_path / "run", CPU)
    examples = run.examples(regionfeat.open_dataset(dataset))
    ((rows, batch),) = examples.load(examples.in_order(len(examples)), CPU)
    logits, maps = run.model(batch)
    place = rows.tolist().index(0)
    expected = dict(zip(run.vocabulary.answers, run.model.probabilities(logits)[place].tolist(), strict=True))

    reply = regionfeat.ask_question(tmp_path / "run", photo, QUESTIONS[0], device="cpu")
    assert reply.answer == json.loads((tmp_path / "answers.json").read_text())[0]["answer"]
    for answer, probability in reply.explanation.candidates:
        assert probability == pytest.approx(expected[answer], abs=1e-6)
    attention = reply.explanation.attention
    assert attention.regions == pytest.approx(
        maps["regions"][place].tolist() if run.settings.uses_regions else [], abs=1e-6
    )
    assert bool(attention.words) != head.startswith("topdown")
    assert bool(attention.scene_hyperedges) == (head == "han" and not run.settings.blind)
    assert [sum(weights) for weights in attention if weights] == pytest.approx([1] * sum(map(bool, attention)))
    assert reply.unread_words == ["thing", "on", "the", "left"]
    regionfeat.write_page(reply, tmp_path / "page.html")
    assert ("Attention on regions" in (tmp_path / "page.html").read_text()) == run.settings.uses_regions


def test_the_command_prints_json_and_shows_where_it_looked(han, photo, tmp_path, cli, visit):
    question = "Is it <script>alert(1)</script>?"
    result = cli("ask", han, photo, question, "--json", "--html", tmp_path / "page.html")
    facts, page = json.loads(result.stdout), visit(tmp_path / "page.html")
    assert facts["unknown_words"] == ["<", "script", ">", "alert", "1", "<"]
    assert [page.inner_text(part) for part in ("h1", ".asked", "strong")] == [photo.name, question, facts["answer"]]
    page.hover("h4:text('on regions') + ol li")
    assert page.get_attribute(".box.lit", "data-is") == f"r{facts['looked_at'][0]['row']}"
    assert "--overwrite" in cli("ask", han, photo, question, "--html", tmp_path / "page.html").stderr


def test_moved_weights_can_be_named(dataset, photo, tmp_path, cli, detr_weights):
    regionfeat.train_head(dataset, "topdown", tmp_path / "run", settings=SETTINGS)
    moved = altered(tmp_path / "run", tmp_path / "moved", "extraction", weights=str(tmp_path / "gone"))
    assert "--weights" in cli("ask", moved, photo, "Is it red?").stderr
    assert cli("ask", moved, photo, "Is it red?", "--weights", detr_weights).stdout[0] == "a"


@pytest.mark.parametrize(
    ("section", "changes", "words"),
    [
        ("extraction", {"weights": None}, "imported features"),
        ("preparation", {"scene_graphs": "annotated", "relation_run": None}, "annotated scene graphs"),
        ("preparation", {"parser": "en_core_web_lg-0.1"}, "needs the spaCy model en_core_web_lg-0.1"),
        ("fingerprint", {"weights_sha256": "0"}, "weights_sha256"),
    ],
)
def test_a_run_whose_inputs_cannot_be_made_again_is_refused(han, photo, tmp_path, section, changes, words):
    with pytest.raises(regionfeat.RegionfeatError, match=words):
        regionfeat.ask_question(altered(han, tmp_path / "run", section, **changes), photo, "Is it red?")


@pytest.mark.parametrize(
    ("question", "status", "words"),
    [("", 2, "no words"), (" ?", 2, "no words"), ("a" * 2001, 2, "2,001 characters"), ("a" * 2000, 1, "absent.jpg")],
    ids=["empty", "wordless", "too long", "no photo"],
)
def test_a_bad_question_or_photo_is_refused_before_the_run_is_opened(tmp_path, cli, question, status, words):
    result = cli("ask", tmp_path / "run", tmp_path / "absent.jpg", question)
    assert (result.exit_code, words in result.stderr, result.stderr.count("\n")) == (status, True, 1)


def test_a_predictor_loads_once_and_takes_images_in_memory(han, photo, tmp_path):
    expected = regionfeat.ask_question(han, photo, QUESTIONS[0], device="cpu").facts()
    predictor = regionfeat.load_run(shutil.copytree(han, tmp_path / "run"), device="cpu")
    shutil.rmtree(tmp_path / "run")
    with Image.open(photo) as picture:
        replies = [predictor.ask(image, QUESTIONS[0]) for image in (photo, picture, np.asarray(picture))]
    assert [reply.facts() for reply in replies] == [expected] * 3
    regionfeat.write_page(replies[2], tmp_path / "page.html")
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()
    with pytest.raises(regionfeat.RegionfeatError, match="answers questions"):
        predictor.caption(photo)
    with pytest.raises(regionfeat.UnreadableImageError, match=r"^absent\.jpg: No such file"):
        predictor.ask("absent.jpg", "Is it red?")


def test_a_table_is_answered_row_by_row_with_each_photo_extracted_once(han, photo, tmp_path, cli, monkeypatch):
    for name in ("tables/a.jpg", "b.jpg", "both.jpg", "tables/both.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(photo, tmp_path / name)
    (tmp_path / "bad.jpg").touch()
    monkeypatch.chdir(tmp_path)
    good = [("a.jpg", QUESTIONS[0]), ("b.jpg", "=Is it red?"), ("tables/a.jpg", QUESTIONS[1])]
    bad = [("bad.jpg", "Why?"), ("absent.jpg", "Why?"), ("both.jpg", "Why?"), ("a.jpg", "?"), ("a.jpg", "")]
    write_table(tmp_path / "tables/q.csv", [(*row, "") for row in (good[0], *bad, *good[1:])])
    predictor = regionfeat.load_run(han)
    expected = [predictor.ask(photo, question).facts() for _, question in good]
    extracted, extract = [], RegionModel.__call__
    monkeypatch.setattr(RegionModel, "__call__", lambda *given: extracted.append(given[1]) or extract(*given))

    result = cli("ask", han, "tables/q.csv", "--json", "--predictions", "answers.parquet")
    found = json.loads(result.stdout)
    assert (result.exit_code, extracted, result.stderr.count("Failed: ")) == (3, ["a.jpg", "b.jpg"], 5)
    assert [(row["image"], row["question"]) for row in found["answers"]] == good
    assert [row["answer"] for row in found["answers"]] == [facts["answer"] for facts in expected]
    assert [row["probability"] for row in found["answers"]] == pytest.approx([f["probability"] for f in expected])
    for row, words in zip(found["failed"], ("empty", "no such", "each have", "no words", "line 7"), strict=True):
        assert words in row["reason"]
    written = pq.read_table("answers.parquet").to_pydict()
    assert written["prediction"] == [expected[0]["answer"], *[None] * 5, *(facts["answer"] for facts in expected[1:])]
    assert written["reason"][1:6] == [row["reason"] for row in found["failed"]]

    (tmp_path / "q.jsonl").write_text(json.dumps({"pic": "b.jpg", "prompt": QUESTIONS[1]}))
    result = cli("ask", han, "q.jsonl", "--column", "image=pic", "--column", "question=prompt")
    assert (result.exit_code, result.stdout) == (0, f"b.jpg\t{QUESTIONS[1]}\t{expected[2]['answer']}\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["photo.jpg"], "follow it with a question"),
        (["q.csv"], "no row of q.csv could be answered"),
        (["captions.csv"], "--column question=NAME"),
        (["q.csv", "--predictions", "q.csv", "--overwrite"], "is the table of questions"),
        (["q.csv", "--predictions", "captions.csv"], "--overwrite"),
        (["q.csv", "--predictions", "a.xlsx"], "FILE.csv or FILE.parquet"),
        (["q.csv", "--html", "a.html"], "one photo"),
        (["photo.jpg", "Why?", "--predictions", "a.csv"], "for a table"),
    ],
)
def test_a_mistaken_table_is_refused_before_the_run_is_opened(tmp_path, monkeypatch, cli, arguments, words):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "q.csv", [("absent.jpg", "Why?", "")])
    write_captions(tmp_path / "captions.csv", [("a.jpg", "a cat")])
    result = cli("ask", "run", *arguments)
    assert (result.exit_code in (1, 2), words in result.stderr, result.stderr.count("\n")) == (True, True, 1)


PLAIN_HEAD = """
import torch
from regionfeat.train.heads.base import Head, Output

class Plain(Head):
    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        self.classifier = torch.nn.Linear(4, sizes.answers)

    def forward(self, batch):
        boxes = batch.unit_boxes[batch.image_of]
        return Output(self.classifier(boxes.mean(dim=1)), MAPS)
"""


@pytest.mark.parametrize("maps", ["{}", "{'regions': boxes.mT, 'gate': boxes.sum()}"], ids=["none", "other shapes"])
def test_ones_own_head_needs_naming_and_no_attention(dataset, photo, tmp_path, cli, maps):
    (tmp_path / "mine.py").write_text(PLAIN_HEAD.replace("MAPS", maps))
    head, run = f"{tmp_path}/mine.py:Plain", tmp_path / "run"
    regionfeat.train_head(dataset, head, run, settings={"epochs": 1, "holdout": 0})
    commands = [
        ("ask", run, photo, "Is it red?", "--json", "--html", tmp_path / "answer.html"),
        ("view", run, "--out", tmp_path / "run.html"),
        ("report", run, dataset),
    ]
    assert all("--head mine.py:Plain" in cli(*command).stderr for command in commands)
    asked, viewed, reported = (cli(*command, "--head", head) for command in commands)
    assert (json.loads(asked.stdout)["looked_at"], viewed.exit_code, "Plain" in reported.stdout) == ([], 0, True)
    for page in ("answer.html", "run.html"):
        text = (tmp_path / page).read_text()
        assert ("Probability of answers" in text, "Attention on" in text, "head looked" in text) == (True, False, False)


def test_the_documented_files_alone_serve_a_colleague(han, dataset, photo, tmp_path, cli):
    sent = send(han, tmp_path / "far/away")
    for command, *arguments in (("ask", photo, "Is it red?"), ("evaluate", dataset), ("report", dataset)):
        ours, theirs = cli(command, han, *arguments), cli(command, sent, *arguments)
        assert (theirs.exit_code, theirs.stderr, theirs.stdout) == (0, "", ours.stdout)
    assert regionfeat.verify(sent).damage == []
    (sent / "photos.parquet").unlink()
    assert "has no photos.parquet" in cli("evaluate", sent, dataset).stderr
