import json
import shutil

import pytest
import torch
from msgspec.structs import replace

import regionfeat
from regionfeat.data.manifests.folders import RUN
from regionfeat.train.heads import HEADS
from regionfeat.train.run import Run

QUESTIONS = ["What's the COLOUR of the big round thing, on the left?", "Is it red?"]
SETTINGS = {"epochs": 1, "width": 16, "holdout": 0, "most_words": 8, "regions": 5}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, pictures, detr_weights, spacy_model):
    """Extracted and prepared with no setting at its default. The first photo shows things that DETR knows."""
    import skimage.data
    from PIL import Image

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
        ("preparation", {"scene_graphs": "annotated"}, "annotated scene graphs"),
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
