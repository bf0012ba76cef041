import json

import pytest

import regionfeat
from regionfeat.extract.images.decoding import decode_image
from tests.builders import write_captions
from tests.train.runs import send

SETTINGS = {"epochs": 1, "width": 8, "holdout": 0, "fewest_uses": 1, "most_words": 4, "regions": 5}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, pictures, detr_weights):
    folder = tmp_path_factory.mktemp("captioning")
    regionfeat.extract_images(pictures[:2], folder / "store", weights=detr_weights, size=64, regions=8, workers=0)
    rows = [(photo.name, f"<script>alert({number})</script> a cat") for number, photo in enumerate(pictures[:2])]
    regionfeat.prepare_dataset(
        folder / "store", write_captions(folder / "c.csv", rows), folder / "dataset", parser="none"
    )
    return folder / "dataset"


@pytest.mark.parametrize(
    ("head", "settings"),
    [("topdown-caption", {}), ("semantic-attention", {"attributes": "ranking"}), ("show-attend-tell", {"blind": True})],
    ids=str,
)
def test_new_photos_get_their_stored_records_captions_and_a_page(
    cli, visit, dataset, pictures, tmp_path, head, settings
):
    run, page = tmp_path / "run", tmp_path / "captions.html"
    regionfeat.train_head(dataset, head, run, settings=SETTINGS | settings)
    regionfeat.evaluate_run(run, dataset, predictions=tmp_path / "results.json", java=False)
    (tmp_path / "bad.jpg").touch()
    result = cli("caption", run, pictures[0], tmp_path / "bad.jpg", pictures[1], "--json", "--html", page)
    found = json.loads(result.stdout)
    expected = [record["caption"] for record in json.loads((tmp_path / "results.json").read_text())]
    assert (result.exit_code, len(found["failed"]), [one["caption"] for one in found["captions"]]) == (3, 1, expected)

    regionfeat.write_page(run, tmp_path / "run.html")
    for path in (page, tmp_path / "run.html"):
        shown = visit(path)
        assert shown.locator(".said").all_inner_texts() == expected
        assert (shown.locator(".steps li").count() > 0) != ("blind" in settings)
        assert (shown.locator(".steps use").count() > 0) == (head == "topdown-caption")
    assert shown.get_by_text("<script>alert(0)</script> a cat").count() == 1
    assert "regionfeat caption" in cli("ask", run, pictures[0], "What is it?").stderr


def test_a_dataset_of_captions_is_viewed_and_exported(cli, visit, dataset, tmp_path):
    regionfeat.write_page(dataset, tmp_path / "page.html")
    assert visit(tmp_path / "page.html").get_by_text("<script>alert(1)</script> a cat").count() == 1
    assert "2 captions as parquet" in cli("export", dataset, "--format", "parquet", "--out", tmp_path / "out").stdout


QUIET_CAPTIONER = """
from regionfeat.train.captioning.topdown import TopDownCaptioner

class Quiet(TopDownCaptioner):
    def recur(self, *arguments):
        return *super().recur(*arguments)[:2], {}
"""


def test_ones_own_captioner_takes_images_in_memory_and_needs_no_attention(cli, dataset, pictures, tmp_path):
    (tmp_path / "mine.py").write_text(QUIET_CAPTIONER)
    head = f"{tmp_path}/mine.py:Quiet"
    regionfeat.train_head(dataset, head, tmp_path / "run", settings=SETTINGS)
    run, pixels = send(tmp_path / "run", tmp_path / "sent"), decode_image(pictures[0])
    result = cli("caption", run, pictures[0], "--head", head, "--html", tmp_path / "command.html")
    photo = regionfeat.load_run(run, head).caption(pixels)
    assert (result.stdout.split("\t")[1], result.stderr) == (f"{photo.text}\n", "")
    regionfeat.write_page(photo, tmp_path / "photo.html")
    regionfeat.write_page(run, tmp_path / "run.html", dataset=dataset, head=head)
    assert all(photo.text in (tmp_path / f"{name}.html").read_text() for name in ("command", "photo", "run"))

    [alone] = regionfeat.caption_images(run, pixels, head=head)
    bad, *good = regionfeat.caption_images(run, iter([pixels / 255, pictures[0].read_bytes(), pictures[0]]), head=head)
    assert "float64" in bad.problem
    for one in (alone, *good):
        assert (one.text, one.regions.boxes.tolist()) == (photo.text, photo.regions.boxes.tolist())
