"""Training, scoring and ensembling captioners, on captions that only the image can give."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from tests.builders import coco_name, make_regions, make_store, write_captions
from tests.train.runs import same_weights, stopped_at

SMALL = {"width": 32, "dropout": 0, "feature_dropout": 0, "learning_rate": 0.01, "epochs": 4, "batch_size": 32}
NARROW = {"attention_width": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    records = [make_regions(coco_name(number), number, count=1) for number in range(260)]
    make_store(folder / "store", records)
    for split, images in (("train", records[:200]), ("test", records[200:])):
        patterns = ("A {} {} sits here.", "The {} {}")
        rows = [(r.id, pattern.format(r.attributes[0], r.objects[0])) for r in images for pattern in patterns]
        regionfeat.prepare_dataset(
            folder / "store", write_captions(folder / f"{split}.csv", rows), folder / split, parser="none"
        )
    return folder


def train(folder, out, head="topdown-caption", **settings):
    settings = SMALL | (NARROW if "semantic" not in head else {}) | settings
    regionfeat.train_head(folder / "train", head, out, settings=settings)
    return out


def cider(runs, folder, **options):
    return regionfeat.evaluate_run(runs, folder / "test", java=False, **options)["cider"]


@pytest.fixture(scope="module")
def run(folder):
    return train(folder, folder / "run")


@pytest.fixture(scope="module")
def floor(folder):
    return cider(train(folder, folder / "blind", blind=True), folder)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("topdown-caption", {"precision": "bf16"}),
        ("show-attend-tell", {}),
        ("show-attend-tell", {"attention": "hard", "precision": "bf16"}),
        ("semantic-attention", {"precision": "bf16"}),
        *(("semantic-attention", {"attributes": kind}) for kind in ("ranking", "neighbours", "labels")),
    ],
    ids=str,
)
def test_every_captioner_learns_and_continues_self_critically(folder, floor, tmp_path, head, settings):
    assert cider(train(folder, tmp_path / "run", head, **settings), folder) > 3 * floor
    regionfeat.train_head(folder / "train", None, tmp_path / "more", init=tmp_path / "run", settings={"epochs": 1})
    assert cider(tmp_path / "more", folder) > 3 * floor
    before, after = (load_file(tmp_path / name / "best.safetensors") for name in ("run", "more"))
    assert not any(torch.equal(before[name], after[name]) for name in ("output.weight", "word_bias"))


def test_a_continued_run_is_validated_on_images_that_were_never_learnt(cli, folder, run, tmp_path):
    regionfeat.train_head(
        folder / "train",
        "topdown-caption",
        tmp_path / "first",
        val=folder / "test",
        settings=SMALL | NARROW | {"epochs": 1},
    )
    again = ["train", folder / "train", "--epochs", 1, "--out", tmp_path / "more", "--overwrite", "--init"]
    assert "validated on 60 images" in cli(*again, tmp_path / "first").stderr
    assert "Warning" not in cli(*again, run).stderr
    assert "19 validation images are trained on too, so only the others" in cli(*again, run, "--seed", 1).stderr


def test_self_critical_training_raises_cider(cli, folder, tmp_path):
    weak = train(folder, tmp_path / "weak", epochs=1, learning_rate=0.02)
    flags = ["--epochs", 6, "--set", "learning_rate=0.005"]
    assert (
        "validation CIDEr-D" in cli("train", folder / "train", "--init", weak, "--out", tmp_path / "run", *flags).stdout
    )
    assert cider(tmp_path / "run", folder) > 1.5 * cider(weak, folder)


def test_a_stopped_self_critical_run_ends_as_an_unbroken_one(folder, run, tmp_path):
    def continued(name):
        regionfeat.train_head(folder / "train", None, tmp_path / name, init=run, settings={"epochs": 1})
        return tmp_path / name

    with stopped_at(5):
        continued("stopped")
    assert same_weights(continued("stopped"), continued("unbroken"))


def test_evaluate_gives_the_papers_scores_and_a_results_file(cli, folder, run, tmp_path):
    flags = ["--json", "--no-java", "--beam", 2, "--predictions", tmp_path / "new/results.json"]
    scores = json.loads(cli("evaluate", run, folder / "test", *flags).stdout)
    assert (scores["examples"], scores["beam"], scores["bleu4"] > 80, scores["rouge_l"] > 80) == (60, 2, True, True)
    first, regions = (
        read_json(tmp_path / "new/results.json")[0],
        regionfeat.open_store(folder / "store")[coco_name(200)],
    )
    assert (first["image_id"], regions.objects[0] in first["caption"]) == (regions.id, True)


def test_an_ensemble_may_have_other_words(folder, run, tmp_path):
    fewer = train(folder, tmp_path / "fewer", "show-attend-tell", fewest_uses=100, epochs=1)
    assert "cat" not in read_json(fewer / "vocabulary.json")["words"]
    assert cider([run, run], folder) == cider(run, folder)
    assert cider([fewer, run], folder) == cider([run, fewer], folder) != cider(fewer, folder)


def test_what_does_not_go_together_is_refused(cli, folder, run, colours, tmp_path):
    out, data = tmp_path / "run", folder / "train"
    for arguments, message in [
        ([data, "--head", "topdown"], "is for captioning"),
        ([colours / "train", "--head", "topdown-caption"], "is for answering"),
        ([data], "name a head"),
        ([data, "--init", run, "--head", "show-attend-tell"], "its own head"),
        ([data, "--init", run, "--set", "width=8"], "another network"),
        ([data, "--init", run, "--blind"], "blind cannot differ"),
        ([data, "--head", "topdown-caption", "--set", "self_critical=true"], "--init"),
    ]:
        assert message in cli("train", *arguments, "--out", out).stderr
    copy = shutil.copytree(run, tmp_path / "copy")
    assert cli("train", data, "--init", copy, "--out", copy, "--overwrite").exit_code == 2
    with pytest.raises(RegionfeatError, match="is for answering"):
        regionfeat.evaluate_run(run, colours / "test")
